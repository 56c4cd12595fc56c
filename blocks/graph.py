"""Blocks wired into a graph: what each step makes, and the executor that runs them."""

from collections.abc import Callable, Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from torch import Tensor

from .statistics import MEASURED, statistics_from, whole_image

INPUT = "input"  # the name of the photo

Blocks = Mapping[str, Any]  # what to call for each step, by the step's name


class Layout(NamedTuple):
    """Of a value in the graph. `scale` is None at a fixed size; `reach`, in the photo's pixels, is None if unknown."""

    channels: int
    scale: Fraction | None
    reach: Fraction | None


class Step(NamedTuple):
    name: str
    block: str
    attribute: str  # of the network. Steps that share their weights have the same one.
    sources: tuple[str, ...]
    outputs: tuple[str, ...]  # the first has the step's own name
    on_photo: bool  # False if all its inputs have a fixed size


def steps_needed(steps: Sequence[Step], wanted: Collection[str]) -> list[Step]:
    """Those that the wanted values depend on, in order."""
    values, needed = set(wanted), []
    for step in reversed(steps):
        if any(output in values for output in step.outputs):
            values.update(step.sources)
            needed.append(step)
    return needed[::-1]


def run_steps(
    blocks: Blocks, steps: Sequence[Step], values: dict[str, Tensor], kept: Collection[str] = ()
) -> dict[str, Tensor]:
    """Add each step's outputs to `values`. A value that is not `kept` is dropped after its last reader."""
    last_reader = {source: step.name for step in steps for source in step.sources}
    for step in steps:
        _run_step(blocks[step.name], step, values)
        for source in step.sources:
            if last_reader[source] == step.name and source not in kept:
                values.pop(source, None)
    return values


def _run_step(block: Callable[..., Any], step: Step, values: dict[str, Tensor]) -> None:
    inputs = [values[source] for source in step.sources]
    if step.on_photo or whole_image() is MEASURED:
        output = block(*inputs)
    else:
        with statistics_from(MEASURED):  # what has a fixed size is whole already, even in a tile
            output = block(*inputs)
    for name, value in zip(step.outputs, output if len(step.outputs) > 1 else [output], strict=True):
        values[name] = value
