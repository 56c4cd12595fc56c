"""The scene view in Triton. One program an image weighs its cells, and then many resample its planes.

The first kernel's stages hand maps on through memory, with a barrier after each. reference.py explains the numbers.
"""

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..tensors import ceil_div
from ..triton_common import OPTIONS, kernel
from ..triton_maps import at_least, plane_and_tile, ramp, read, run_of_pixels, strided, write

_CELLS, _SIDE = tl.constexpr(1024), tl.constexpr(32)  # of a run of cells, and of a square tile
_LEVEL, _ERODED, _CAPTION, _UNWANTED, _IGNORED = map(tl.constexpr, range(5))  # the planes of `maps`
_COLOURS, _ROW_ENDS, _COLUMN_ENDS = map(tl.constexpr, range(3))  # and of `lists`


def forward(overview: Tensor, out: Tensor) -> None:
    images, channels, height, width = out.shape
    maps = out.new_empty((images, 5, height, width), dtype=torch.float32)
    lists = out.new_empty((images, 3, 1, max(channels, height, width)), dtype=torch.float32)
    arguments = *map(strided, (overview, maps, lists)), channels, height, width, overview.shape[2] // height
    _weigh[(images,)](*arguments, **OPTIONS)
    tiles = ceil_div(height, _SIDE.value) * ceil_div(width, _SIDE.value)
    _resample[(images * channels * tiles,)](strided(out), *arguments, **OPTIONS)


@triton.jit
def _pooled(overview: tl.tuple, channel: tl.tensor, at: tl.tuple, factor: tl.tensor) -> tl.tensor:
    y, x, inside = at
    sums = tl.zeros((_CELLS,), tl.float32)
    for place in range(factor * factor):
        sums += read(
            overview, tl.program_id(0), channel, y * factor + place // factor, x * factor + place % factor, inside
        )
    return sums / (factor * factor)


@triton.jit
def _extreme(
    maps: tl.tuple,
    plane: tl.constexpr,
    at: tl.tuple,
    height: tl.tensor,
    width: tl.tensor,
    side: tl.constexpr,
    sign: tl.constexpr,
) -> tl.tensor:
    """The maximum, or with a `sign` of -1 the minimum, over a square around each cell."""
    y, x, inside = at
    most = tl.full((_CELLS,), float("-inf"), tl.float32)
    for down in range(-(side // 2), side // 2 + 1):
        row = tl.minimum(tl.maximum(y + down, 0), height - 1)
        for across in tl.static_range(side):
            column = tl.minimum(tl.maximum(x + (across - side // 2), 0), width - 1)
            most = tl.maximum(most, sign * read(maps, tl.program_id(0), plane, row, column, inside))
    return sign * most


@triton.jit
def _sum_widths(maps: tl.tuple, lists: tl.tuple, count: tl.tensor, others: tl.tensor, ends: tl.constexpr) -> None:
    """Where each row, or each column, ends if it is as wide as its greatest weight."""
    image, end = tl.program_id(0), 0.0
    for first in range(0, count, _SIDE):
        line, least = first + tl.arange(0, _SIDE), tl.full((_SIDE,), 1.0, tl.float32)
        for start in range(0, others, _SIDE):
            other = start + tl.arange(0, _SIDE)[:, None]
            inside = (line < count) & (other < others)
            if ends == _ROW_ENDS:
                ignored = read(maps, image, _IGNORED, line, other, inside)
            else:
                ignored = read(maps, image, _IGNORED, other, line, inside)
            least = tl.minimum(least, tl.min(tl.where(inside, ignored, 1.0), 0))
        widths = 1.0 - 0.999 * least
        write(lists, image, ends, 0, line, line < count, end + tl.cumsum(widths, 0))
        end += tl.sum(widths)


@kernel
def _weigh(
    overview: tl.tuple,
    maps: tl.tuple,
    lists: tl.tuple,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    factor: tl.tensor,
) -> None:
    image, runs = tl.program_id(0), tl.cdiv(height * width, _CELLS)
    levels = 0.0
    for run in range(runs):
        at = run_of_pixels(run, height, width, _CELLS)
        level = _pooled(overview, 0, at, factor)
        for channel in range(1, channels):
            level = tl.maximum(level, _pooled(overview, channel, at, factor), tl.PropagateNan.ALL)
        write(maps, image, _LEVEL, *at, level)
        levels += tl.sum(level)
    black = 0.25 / 255 + 0.012 * at_least(levels / (height * width), 0.0)
    tl.debug_barrier()

    for run in range(runs):
        at = run_of_pixels(run, height, width, _CELLS)
        write(maps, image, _ERODED, *at, _extreme(maps, _LEVEL, at, height, width, 5, -1))
    tl.debug_barrier()

    captions = 0.0
    for run in range(runs):
        at = run_of_pixels(run, height, width, _CELLS)
        surround = _extreme(maps, _ERODED, at, height, width, 5, 1)
        caption = ramp(read(maps, image, _LEVEL, *at) - 2.0 * surround, 0.04, 0.1)
        write(maps, image, _CAPTION, *at, caption)
        captions += tl.sum(caption)
    rare = 1.0 - ramp(captions / (height * width), 0.035, 0.07)
    tl.debug_barrier()

    for run in range(runs):
        at = run_of_pixels(run, height, width, _CELLS)
        dark = 1.0 - ramp(read(maps, image, _LEVEL, *at), black, 2.0 * black)
        write(maps, image, _UNWANTED, *at, at_least(dark, rare * read(maps, image, _CAPTION, *at)))
    tl.debug_barrier()

    for run in range(runs):
        at = run_of_pixels(run, height, width, _CELLS)
        write(maps, image, _IGNORED, *at, _extreme(maps, _UNWANTED, at, height, width, 3, 1))
    tl.debug_barrier()

    for channel in range(channels):
        weights, colours = 0.0, 0.0
        for run in range(runs):
            at = run_of_pixels(run, height, width, _CELLS)
            weight = tl.where(at[2], 1.0 - 0.999 * read(maps, image, _IGNORED, *at), 0.0)
            weights += tl.sum(weight)
            colours += tl.sum(weight * _pooled(overview, channel, at, factor))
        write(lists, image, _COLOURS, 0, channel, True, colours / weights)
    _sum_widths(maps, lists, height, width, _ROW_ENDS)
    _sum_widths(maps, lists, width, height, _COLUMN_ENDS)


@triton.jit
def _shares(
    lists: tl.tuple,
    image: tl.tensor,
    ends: tl.constexpr,
    old: tl.tensor,
    new: tl.tensor,
    count: tl.tensor,
    factor: tl.tensor,
) -> tl.tensor:
    """The share that each of the overview's `old` rows or columns has in each `new` one."""
    cell, scale = old // factor, count / read(lists, image, ends, 0, count - 1, True)
    before = scale * read(lists, image, ends, 0, cell - 1, (cell > 0) & (cell < count))
    step = (scale * read(lists, image, ends, 0, cell, cell < count) - before) / factor
    start = before + old % factor * step - new
    return ramp(start + step, 0.0, 1.0) - ramp(start, 0.0, 1.0)


@kernel
def _resample(
    out: tl.tuple,
    overview: tl.tuple,
    maps: tl.tuple,
    lists: tl.tuple,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    factor: tl.tensor,
) -> None:
    across, side = tl.cdiv(width, _SIDE), tl.arange(0, _SIDE)
    image, channel, tile = plane_and_tile(channels, tl.cdiv(height, _SIDE) * across)
    rows, columns = tile // across * _SIDE + side[:, None], tile % across * _SIDE + side[None, :]
    colour, result = read(lists, image, _COLOURS, 0, channel, True), tl.zeros((_SIDE, _SIDE), tl.float32)
    for left in range(0, width * factor, _SIDE):
        shortened = tl.zeros((_SIDE, _SIDE), tl.float32)
        for top in range(0, height * factor, _SIDE):
            y, x = top + side[:, None], left + side[None, :]
            inside = (y < height * factor) & (x < width * factor)
            pixels = read(overview, image, channel, y, x, inside)
            filled = pixels + read(maps, image, _IGNORED, y // factor, x // factor, inside) * (colour - pixels)
            down = _shares(lists, image, _ROW_ENDS, top + side[None, :], rows, height, factor)
            shortened += tl.dot(down, filled, input_precision="ieee")
        along = _shares(lists, image, _COLUMN_ENDS, left + side[:, None], columns, width, factor)
        result += tl.dot(shortened, along, input_precision="ieee")
    write(out, image, channel, rows, columns, (rows < height) & (columns < width), result)
