"""Groups a network's local steps into stages, each of which runs a band of rows at a time."""

import math
from collections import defaultdict
from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from ..blocks.graph import Layout, Step

# In the photo's pixels. A stage computes its margins twice, and a cut between stages costs a trip through memory.
MAX_MARGIN = 4
# A map with no more values a pixel than this is cheap to keep whole.
NARROW = 3


class LocalStep(NamedTuple):
    """What the plan relies on in a step that can run in bands."""

    margin: int
    is_concat: bool
    joins_parts: bool  # a convolution that can read a concatenation from its parts
    scale: Fraction | int | None = 1


class Stage(NamedTuple):
    """Steps of which only the last has readers elsewhere. Lengths count rows of `multiple` pixels of the photo."""

    steps: tuple[Step, ...]
    as_step: Step
    is_concat_conv: bool  # a concatenation and its convolution, which have one kernel
    multiple: int = 1
    margin: int | None = None  # None if it cannot run in bands
    widest: float = 0.0  # the most values that a step makes for each pixel of the photo
    heights: tuple[int, ...] = ()  # of a row in each of its inputs; 0 for one of a fixed size


def plan_stages(
    steps: Sequence[Step], layouts: Mapping[str, Layout], local: Mapping[str, LocalStep], kept: Collection[str]
) -> list[Stage]:
    readers = defaultdict(list)
    for step in steps:
        for source in step.sources:
            readers[source].append(step.name)

    def scale(name: str) -> Fraction:
        return layouts[name].scale or Fraction(0)

    def values_per_pixel(name: str) -> Fraction:
        return layouts[name].channels * scale(name) ** 2

    def grid(step: Step) -> Fraction:
        return next(filter(None, map(scale, step.sources)), Fraction(0))

    # The layouts are those that the network was built with, and a block may have been swapped since.
    rescaled = {s.name for s in steps if s.name in local and grid(s) * (local[s.name].scale or 0) != scale(s.name)}
    local = {name: step for name, step in local.items() if name not in rescaled}

    concat_before = {
        readers[name][0]: name
        for name in local
        if local[name].is_concat and scale(name) and name not in kept and len(readers[name]) == 1
        if readers[name][0] in local and local[readers[name][0]].joins_parts
    }

    # Backwards, each step joins the stage of its readers if it can. `margins` has what its inputs then need.
    last_of: dict[str, str] = {}
    margins: dict[str, Fraction] = {}
    joinable: set[str] = set()
    for step in reversed(steps):
        name, last_of[step.name] = step.name, step.name
        if name not in local:
            joinable.clear()  # no step is put off past one that might change its input in place
        if name not in local or not scale(name):
            continue
        margins[name] = local[name].margin / grid(step)
        joinable.add(name)
        stages_reading = {last_of[reader] for reader in readers[name]}
        if name in kept or name in concat_before or len(stages_reading) != 1 or not stages_reading <= joinable:
            continue
        if stages_reading <= concat_before.keys() and name not in concat_before.values():
            continue
        margin = margins[name] + max(margins[reader] for reader in readers[name])
        is_worth_it = margin <= MAX_MARGIN and max(map(values_per_pixel, (name, *step.sources))) > NARROW
        if is_worth_it or name in concat_before.values():
            last_of[name], margins[name] = stages_reading.pop(), margin

    stages = []
    for last in (step for step in steps if last_of[step.name] == step.name):
        members = tuple(step for step in steps if last_of[step.name] == last.name)
        names = [step.name for step in members]
        sources = tuple(source for step in members for source in step.sources if source not in names)
        stage = Stage(members, last._replace(sources=sources), last.name in concat_before and len(members) == 2)
        if last.name in margins:
            multiple = math.lcm(*(scale(name).denominator for name in (*names, *sources)))
            rows = math.ceil(max(margins[name] for name in names) / multiple)
            widest, heights = max(map(values_per_pixel, names)), tuple(int(scale(name) * multiple) for name in sources)
            stage = stage._replace(multiple=multiple, margin=rows, widest=float(widest), heights=heights)
        stages.append(stage)
    return stages
