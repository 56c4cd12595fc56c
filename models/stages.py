"""Groups a network's local blocks into stages, each of which runs a band of rows at a time on a CPU."""

import math
from collections import defaultdict
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import NamedTuple

from ..blocks import Block, Conv
from ..blocks.concat import Concat
from .steps import Layout, Step

# In the photo's pixels. A stage computes its margins twice, and a cut between stages costs a trip through memory.
WIDEST_MARGIN = 4
# A map with no more values a pixel than this is cheap to keep whole.
NARROW = 3


class Promise(NamedTuple):
    """What the plan relies on in a local block."""

    reach: int
    joins: bool
    is_linear: bool


def promise_of(block: object) -> Promise | None:
    if not isinstance(block, Block) or not block.local or block.reach is None:
        return None
    return Promise(block.reach, type(block) is Concat, isinstance(block, Conv) and block.is_linear)


class Stage(NamedTuple):
    """Steps of which only the last has readers elsewhere. Lengths count rows of `multiple` pixels of the photo."""

    steps: tuple[Step, ...]
    sources: tuple[str, ...]
    spent: tuple[str, ...]
    reduces: bool  # a concatenation and its 1x1 convolution, which have one kernel
    multiple: int = 1
    margin: int | None = None  # None if it cannot run in bands
    widest: float = 0.0  # the most values that a step makes for each pixel of the photo


def plan_stages(
    steps: Sequence[Step], layouts: Mapping[str, Layout], promises: Mapping[str, Promise], output: str
) -> list[Stage]:
    """`promises` names the local steps."""
    readers = defaultdict(list)
    for step in steps:
        for source in step.sources:
            readers[source].append(step.name)

    def scale(name: str) -> Fraction:
        return layouts[name].scale or Fraction(0)

    def values_per_pixel(name: str) -> Fraction:
        return layouts[name].channels * scale(name) ** 2

    reducers = {
        readers[name][0]: name
        for name, promise in promises.items()
        if promise.joins and scale(name) and name != output and len(readers[name]) == 1
        if readers[name][0] in promises and promises[readers[name][0]] == Promise(reach=0, joins=False, is_linear=True)
    }

    # Backwards, each step joins the stage of its readers if it can. `needs` is the margin that its inputs then need.
    last_of: dict[str, str] = {}
    needs: dict[str, Fraction] = {}
    joinable: set[str] = set()
    for step in reversed(steps):
        name, last_of[step.name] = step.name, step.name
        if name not in promises:
            joinable.clear()  # no step is put off past one that might change its input in place
        if name not in promises or not scale(name):
            continue
        needs[name] = promises[name].reach / next(filter(None, map(scale, step.sources)))
        joinable.add(name)
        homes = {last_of[reader] for reader in readers[name]}
        if name == output or name in reducers or len(homes) != 1 or not homes <= joinable:
            continue
        if homes <= reducers.keys() and name not in reducers.values():
            continue
        margin = needs[name] + max(needs[reader] for reader in readers[name])
        narrow = values_per_pixel(name) <= NARROW and all(values_per_pixel(s) <= NARROW for s in step.sources)
        if margin <= WIDEST_MARGIN and not narrow:
            last_of[name], needs[name] = homes.pop(), margin

    stages: list[Stage] = []
    read_later = {output}
    for last in reversed([step.name for step in steps if last_of[step.name] == step.name]):
        members = tuple(step for step in steps if last_of[step.name] == last)
        names = [step.name for step in members]
        sources = tuple(dict.fromkeys(source for step in members for source in step.sources if source not in names))
        stage = Stage(members, sources, tuple(set(sources) - read_later), last in reducers and len(members) == 2)
        read_later.update(sources)
        if last in needs:
            multiple = math.lcm(*(scale(name).denominator for name in (*names, *sources)))
            rows = math.ceil(max(needs[name] for name in names) / multiple)
            stage = stage._replace(multiple=multiple, margin=rows, widest=float(max(map(values_per_pixel, names))))
        stages.append(stage)
    return stages[::-1]
