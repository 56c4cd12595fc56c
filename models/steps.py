"""A network as a list of steps: what each one makes, and running them one by one."""

from collections.abc import Collection, Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

from torch import Tensor, nn

from ..blocks import Block
from ..blocks.statistics import MEASURED, statistics_from, whole_image
from ..common.errors import LowlightError

MAX_CHANNELS = 16_384
MAX_MULTIPLE = 256
MAX_SCALE = 8

Blocks = Mapping[str, Any]  # a network's modules, by `Step.attribute`


class Layout(NamedTuple):
    """Of a node's output. `scale` is None at a fixed size; `reach`, in the photo's pixels, is None if unknown."""

    channels: int
    scale: Fraction | None
    reach: Fraction | None


class Step(NamedTuple):
    name: str
    block: str
    attribute: str
    sources: tuple[str, ...]
    spent: tuple[str, ...]  # values that nothing later reads
    on_photo: bool  # False if all its inputs have a fixed size


def run_step(blocks: Blocks, step: Step, inputs: Sequence[Tensor]) -> Tensor:
    if step.on_photo or whole_image() is MEASURED:
        return blocks[step.attribute](*inputs)
    with statistics_from(MEASURED):  # what has a fixed size is whole already, even in a tile
        return blocks[step.attribute](*inputs)


def run_steps(blocks: Blocks, steps: Sequence[Step], values: dict[str, Tensor], kept: Collection[str] = ()) -> None:
    for step in steps:
        values[step.name] = run_step(blocks, step, [values[source] for source in step.sources])
        for source in step.spent:
            if source not in kept:
                del values[source]


def layout_of(block: nn.Module, inputs: list[Layout]) -> Layout:
    """From what the block declares. A plain nn.Module keeps its first input's shape and has an unknown reach."""
    channels = getattr(block, "out_channels", inputs[0].channels)
    own_scale, own_reach = getattr(block, "scale", 1), getattr(block, "reach", None)
    if not isinstance(block, Block):
        own_scale = own_scale if isinstance(own_scale, Fraction) else 1  # there, `scale` may be anything
    grids = [layout.scale for layout in inputs if layout.scale is not None]
    scale = (
        None if own_scale is None or not grids else grids[0] * Fraction(own_scale).limit_denominator(MAX_MULTIPLE**2)
    )
    if channels > MAX_CHANNELS or (scale or 1) > MAX_SCALE:
        raise LowlightError(f"a node may have {MAX_CHANNELS} channels and {MAX_SCALE} times the photo's size at most")
    reaches = [layout.reach for layout in inputs if layout.reach is not None]
    if len(reaches) < len(inputs) or (grids and own_reach is None):
        return Layout(channels, scale, None)
    return Layout(channels, scale, max(reaches) + (own_reach / grids[0] if own_reach and grids else 0))
