"""For Triton kernels that address pixels by their coordinates, in maps that may differ in size, strides and dtype."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from .triton_common import pack, unpack


def strided(x: Tensor | None) -> tuple[Any, ...] | None:
    """A map as `read` and `write` take it."""
    return None if x is None else (x, *pack(*x.stride()))


@triton.jit
def _pointers(view: tl.tuple, image: tl.tensor, channel: tl.tensor, y: tl.tensor, x: tl.tensor) -> tl.tensor:
    plane = tl.cast(image, tl.int64) * unpack(view[1]) + tl.cast(channel, tl.int64) * unpack(view[2])
    return view[0] + (plane + (tl.cast(y, tl.int64) * unpack(view[3]) + tl.cast(x, tl.int64) * unpack(view[4])))


@triton.jit
def read(
    view: tl.tuple, image: tl.tensor, channel: tl.tensor, y: tl.tensor, x: tl.tensor, inside: tl.tensor
) -> tl.tensor:
    """In float32, with zeros where not `inside`."""
    return tl.load(_pointers(view, image, channel, y, x), inside, 0.0).to(tl.float32)


@triton.jit
def write(
    view: tl.tuple,
    image: tl.tensor,
    channel: tl.tensor,
    y: tl.tensor,
    x: tl.tensor,
    inside: tl.tensor,
    values: tl.tensor,
) -> None:
    tl.store(_pointers(view, image, channel, y, x), values.to(view[0].dtype.element_ty), inside)


@triton.jit
def run_of_pixels(index: tl.tensor, height: tl.tensor, width: tl.tensor, length: tl.constexpr) -> tuple[Any, ...]:
    """The y and x of a plane's pixels from `index * length` on, and which of them exist."""
    start = tl.cast(index, tl.int64) * length
    column = (start % width).to(tl.int32) + tl.arange(0, length)
    y = (start // width).to(tl.int32) + column // width
    return y, column % width, y < height


@triton.jit
def plane_and_tile(channels: tl.tensor, tiles: tl.tensor) -> tuple[Any, ...]:
    """The image, channel and tile of this program, where each plane has `tiles` programs."""
    plane = tl.program_id(0) // tiles
    return plane // channels, plane % channels, tl.program_id(0) % tiles


@triton.jit
def at_least(x: tl.tensor, low: tl.tensor) -> tl.tensor:
    """Keeps a NaN, as `torch.clamp` does."""
    return tl.where(x < low, low, x)


@triton.jit
def ramp(x: tl.tensor, start: tl.tensor, stop: tl.tensor) -> tl.tensor:
    along = at_least((x - start) / (stop - start), 0.0)
    return tl.where(along > 1.0, 1.0, along)


@triton.jit
def tanh(x: tl.tensor) -> tl.tensor:
    square, falling = x * x, tl.exp(-2.0 * tl.abs(x))
    series = x + x * square * ((square * (-17 / 315) + 2 / 15) * square - 1 / 3)  # where the quotient is imprecise
    return tl.where(square < 0.04, series, tl.where(x < 0, falling - 1.0, 1.0 - falling) / (1.0 + falling))
