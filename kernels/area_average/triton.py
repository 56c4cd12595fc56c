"""The area average in Triton. A program sums a few neighbouring cells, a few pixels of each at a time."""

import triton
import triton.language as tl
from torch import Tensor

from ..tensors import ceil_div
from ..triton_common import OPTIONS, kernel
from ..triton_maps import plane_and_tile, read, strided, write

_CELLS, _PIXELS = tl.constexpr(32), tl.constexpr(8)


def forward(x: Tensor, out: Tensor) -> None:
    (images, channels, height, width), size = x.shape, out.shape[2]
    programs = images * channels * size * ceil_div(size, _CELLS.value)
    _average[(programs,)](strided(x), strided(out), channels, height, width, size, **OPTIONS)


@triton.jit
def _share(pixel: tl.tensor, cell: tl.tensor, size: tl.tensor, length: tl.tensor) -> tl.tensor:
    """A pixel's share in a cell, or less than 0. Positions are in 1/size of a pixel, so that edges are exact."""
    overlap = tl.minimum((cell + 1) * length, (pixel + 1) * size) - tl.maximum(cell * length, pixel * size)
    return overlap.to(tl.float32) / length


@kernel
def _average(
    x: tl.tuple, out: tl.tuple, channels: tl.tensor, height: tl.tensor, width: tl.tensor, size: tl.tensor
) -> None:
    groups = tl.cdiv(size, _CELLS)
    image, channel, tile = plane_and_tile(channels, size * groups)
    row = (tile // groups).to(tl.int64)
    cells = (tile % groups * _CELLS + tl.arange(0, _CELLS)).to(tl.int64)
    top, sums = row * height // size, tl.zeros((_CELLS, _PIXELS), tl.float32)
    for first in range(0, tl.cdiv(width, size) + 1, _PIXELS):
        columns = (cells * width // size)[:, None] + (first + tl.arange(0, _PIXELS))
        across = _share(columns, cells[:, None], size, width)
        inside = (across > 0) & (columns < width)
        for step in range(tl.cdiv((row + 1) * height, size) - top):
            y = top + step
            sums += _share(y, row, size, height) * across * read(x, image, channel, y, columns, inside)
    write(out, image, channel, row, cells, cells < size, tl.sum(sums, 1))
