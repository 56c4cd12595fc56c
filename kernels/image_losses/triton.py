"""The fused losses in Triton.

A program takes a run of one image's 4x4 blocks, as a tile of (blocks, pixels of a block). It loads neighbouring pixels
and blocks again, from the cache, so that no map is stored. A second kernel adds up the programs' sums in a fixed order.
"""

from typing import Any, NamedTuple

import triton
import triton.language as tl
from torch import Tensor

from ..tensors import ceil_div
from ..triton_common import OPTIONS, kernel, pack, unpack
from . import reference
from .op import SUMS

_PATCH, _BLOCKS = tl.constexpr(reference.PATCH), tl.constexpr(32)
_SOBEL_EPS, _CHROMA_EPS = tl.constexpr(reference.SOBEL_EPS), tl.constexpr(reference.CHROMA_EPS)
_L1, _SPATIAL, _COLOUR, _STRUCTURE, _SATURATION, _SSIM = map(tl.constexpr, range(len(reference.TERMS)))
# An image's sums. The channels' sums are three in a row.
_SUMS, _PARTIALS = tl.constexpr(SUMS), tl.constexpr(256)
_ERRORS, _STEPS, _CHROMAS, _DISTANCE, _ENERGY, _CHANNELS = map(tl.constexpr, range(6))


class _Blocks(NamedTuple):
    """A program's blocks. Those past the last lie below the image."""

    image: tl.tensor
    top: tl.tensor  # (blocks, 1), in pixels
    left: tl.tensor
    height: tl.tensor
    width: tl.tensor


def forward(
    image: Tensor,
    target: Tensor,
    weights: list[float],
    stability: float,
    scores: Tensor,
    total: Tensor,
    values: Tensor,
    sums: Tensor,
) -> None:
    splits, sizes = _sizes(image)
    partials = image.new_empty((len(image), splits, SUMS))
    maps = image, pack(*image.stride()), target, pack(*target.stride())
    _partial_sums[(len(image) * splits,)](*maps, sizes, partials, _used(weights), **OPTIONS)
    _finish[(1,)](partials, sizes, tuple(weights), float(stability), scores, total, values, sums, **OPTIONS)


def backward(
    grad: Tensor, image: Tensor, target: Tensor, sums: Tensor, weights: list[float], stability: float, out: Tensor
) -> None:
    splits, sizes = _sizes(image)
    maps = image, pack(*image.stride()), target, pack(*target.stride()), out, pack(*out.stride())
    settings = tuple(weights), float(stability), _used(weights)
    _gradient[(len(image) * splits,)](*maps, sizes, grad, sums, *settings, **OPTIONS)


def _sizes(image: Tensor) -> tuple[int, tuple[int, ...]]:
    """The programs that cover one image, and the sizes for the kernels."""
    images, _, height, width = image.shape
    blocks = ceil_div(height, reference.PATCH) * ceil_div(width, reference.PATCH)
    splits = ceil_div(blocks, _BLOCKS.value)
    return splits, pack(images, height, width, splits, blocks)


def _used(weights: list[float]) -> tuple[bool, ...]:
    """Which losses have a weight. The kernels are compiled without the others."""
    return tuple(map(bool, weights))


@triton.jit
def _own_blocks(sizes: tl.tuple) -> _Blocks:
    height, width, splits = unpack(sizes[1]), unpack(sizes[2]), unpack(sizes[3])
    across = (width + (_PATCH - 1)) // _PATCH
    block = tl.program_id(0) % splits * _BLOCKS + tl.arange(0, _BLOCKS)[:, None]
    image = (tl.program_id(0) // splits).to(tl.int64)
    return _Blocks(image, block // across * _PATCH, block % across * _PATCH, height, width)


@triton.jit
def _pixels(blocks: _Blocks, down: tl.tensor, across: tl.tensor) -> tuple[Any, ...]:
    """The rows and columns of the blocks' pixels, moved by so many pixels, and which of those lie in the image."""
    pixel = tl.arange(0, _PATCH * _PATCH)[None, :]
    row, column = blocks.top + pixel // _PATCH + down, blocks.left + pixel % _PATCH + across
    return row, column, (row >= 0) & (row < blocks.height) & (column >= 0) & (column < blocks.width)


@triton.jit
def _plane(x: tl.tensor, strides: tl.tuple, blocks: _Blocks, channel: tl.tensor) -> tl.tensor:
    return x + blocks.image * unpack(strides[0]) + unpack(strides[1]).to(tl.int64) * channel


@triton.jit
def _offsets(strides: tl.tuple, row: tl.tensor, column: tl.tensor) -> tl.tensor:
    return row.to(tl.int64) * unpack(strides[2]) + column.to(tl.int64) * unpack(strides[3])


@triton.jit
def _sign(x: tl.tensor) -> tl.tensor:
    return (x > 0).to(tl.float32) - (x < 0).to(tl.float32)


@triton.jit
def _count(inside: tl.tensor) -> tl.tensor:
    """The pixels of each block."""
    return tl.sum(inside.to(tl.float32), 1, keep_dims=True)


@triton.jit
def _block_means(x: tl.tensor, strides: tl.tuple, blocks: _Blocks, down: tl.tensor, across: tl.tensor) -> tl.tuple:
    """Of red, green, blue and all three, in the blocks so many blocks away; and which of those blocks exist."""
    row, column, inside = _pixels(blocks, down * _PATCH, across * _PATCH)
    offsets, count = _offsets(strides, row, column), _count(inside)
    means: tl.tuple = ()
    for channel in tl.static_range(3):
        values = tl.load(_plane(x, strides, blocks, channel) + offsets, inside, 0.0)
        means += (tl.sum(values, 1, keep_dims=True) / tl.maximum(count, 1.0),)
    return means[0], means[1], means[2], (means[0] + means[1] + means[2]) / 3.0, count > 0


@triton.jit
def _chroma(means: tl.tuple) -> tl.tensor:
    red, green, blue = means[0] - means[3], means[1] - means[3], means[2] - means[3]
    return tl.sqrt(red * red + green * green + blue * blue + _CHROMA_EPS)


@triton.jit
def _sobel(plane: tl.tensor, strides: tl.tuple, blocks: _Blocks, row: tl.tensor, column: tl.tensor) -> tl.tuple:
    """The slopes across and down, and their magnitude. Edge pixels repeat, so every load lies in the image."""
    rows: tl.tuple = ()
    columns: tl.tuple = ()
    for tap in tl.static_range(3):
        near_row = tl.minimum(tl.maximum(row + (tap - 1), 0), blocks.height - 1)
        near_column = tl.minimum(tl.maximum(column + (tap - 1), 0), blocks.width - 1)
        rows += (plane + near_row.to(tl.int64) * unpack(strides[2]),)
        columns += (near_column.to(tl.int64) * unpack(strides[3]),)
    top_left, top_right = tl.load(rows[0] + columns[0]), tl.load(rows[0] + columns[2])
    bottom_left, bottom_right = tl.load(rows[2] + columns[0]), tl.load(rows[2] + columns[2])
    falling, rising = bottom_right - top_left, top_right - bottom_left
    across = falling + rising + 2.0 * (tl.load(rows[1] + columns[2]) - tl.load(rows[1] + columns[0]))
    down = falling - rising + 2.0 * (tl.load(rows[2] + columns[1]) - tl.load(rows[0] + columns[1]))
    return across, down, tl.sqrt(across * across + down * down + _SOBEL_EPS)


@triton.jit
def _with_sum(sums: tl.tensor, index: tl.tensor, values: tl.tensor, counted: tl.tensor) -> tl.tensor:
    return sums + tl.where(tl.arange(0, _SUMS) == index, tl.sum(tl.where(counted, values, 0.0)), 0.0)


@kernel
def _partial_sums(
    x: tl.tensor,
    x_strides: tl.tuple,
    y: tl.tensor,
    y_strides: tl.tuple,
    sizes: tl.tuple,
    partials: tl.tensor,
    used: tl.constexpr,
) -> None:
    blocks = _own_blocks(sizes)
    row, column, inside = _pixels(blocks, 0, 0)
    sums = tl.zeros((_SUMS,), tl.float32)
    for channel in range(3):
        x_plane, y_plane = _plane(x, x_strides, blocks, channel), _plane(y, y_strides, blocks, channel)
        value = tl.load(x_plane + _offsets(x_strides, row, column), inside, 0.0)
        if used[_L1]:
            error = value - tl.load(y_plane + _offsets(y_strides, row, column), inside, 0.0)
            sums = _with_sum(sums, _ERRORS, tl.abs(error), inside)
        if used[_COLOUR]:
            sums = _with_sum(sums, channel + _CHANNELS, value, inside)
        if used[_STRUCTURE]:
            edge = _sobel(x_plane, x_strides, blocks, row, column)[2]
            wanted = _sobel(y_plane, y_strides, blocks, row, column)[2]
            sums = _with_sum(sums, _DISTANCE, (edge - wanted) * (edge - wanted), inside)
            sums = _with_sum(sums, _ENERGY, edge * edge + wanted * wanted, inside)
    if used[_SPATIAL] or used[_SATURATION]:
        ours, theirs = _block_means(x, x_strides, blocks, 0, 0), _block_means(y, y_strides, blocks, 0, 0)
        if used[_SATURATION]:
            sums = _with_sum(sums, _CHROMAS, tl.abs(_chroma(ours) - _chroma(theirs)), ours[4])
        if used[_SPATIAL]:
            for down in range(2):  # the block to the right, then the one below
                our_next = _block_means(x, x_strides, blocks, down, 1 - down)
                their_next = _block_means(y, y_strides, blocks, down, 1 - down)
                step = tl.abs(ours[3] - our_next[3]) - tl.abs(theirs[3] - their_next[3])
                sums = _with_sum(sums, _STEPS, step * step, our_next[4])
    tl.store(partials + tl.program_id(0).to(tl.int64) * _SUMS + tl.arange(0, _SUMS), sums)


@triton.jit
def _entry(table: tl.tensor, index: tl.tensor) -> tl.tensor:
    return tl.sum(tl.where(tl.arange(0, _SUMS) == index, table, 0.0))


@kernel
def _finish(
    partials: tl.tensor,
    sizes: tl.tuple,
    weights: tl.tuple,
    stability: tl.tensor,
    scores: tl.tensor,
    total: tl.tensor,
    values: tl.tensor,
    sums: tl.tensor,
) -> None:
    images, splits, blocks = unpack(sizes[0]), unpack(sizes[3]), unpack(sizes[4]).to(tl.float32)
    pixels = unpack(sizes[1]).to(tl.float32) * unpack(sizes[2]).to(tl.float32)
    field = tl.arange(0, _SUMS)
    losses = tl.zeros((_SUMS,), tl.float32)  # one for each term, and two to spare
    for image in range(images):
        gathered = tl.zeros((_PARTIALS, _SUMS), tl.float32)
        for first in range(0, splits, _PARTIALS):
            split = first + tl.arange(0, _PARTIALS)[:, None]
            gathered += tl.load(partials + split * _SUMS + field[None, :], split < splits, 0.0)
        partials += splits * _SUMS
        own = tl.sum(gathered, 0)
        tl.store(sums + image * _SUMS + field, own)
        red, green = _entry(own, _CHANNELS) / pixels, _entry(own, _CHANNELS + 1) / pixels
        blue = _entry(own, _CHANNELS + 2) / pixels
        terms = (
            _entry(own, _ERRORS) / (3.0 * pixels),
            2.0 * _entry(own, _STEPS) / blocks,
            (red - green) * (red - green) + (green - blue) * (green - blue) + (blue - red) * (blue - red),
            _entry(own, _DISTANCE) / (_entry(own, _ENERGY) + 3.0 * pixels * stability),
            _entry(own, _CHROMAS) / blocks,
            1.0 - tl.load(scores + image, weights[_SSIM] != 0, 1.0),
        )
        for term in tl.static_range(_SSIM + 1):
            losses += tl.where(field == term, terms[term], 0.0)
    losses /= images.to(tl.float32)
    tl.store(values + field, losses, field <= _SSIM)
    weighted = tl.zeros((_SUMS,), tl.float32)
    for term in tl.static_range(_SSIM + 1):
        weighted = tl.where(field == term, losses * weights[term], weighted)
    tl.store(total, tl.sum(weighted))


@triton.jit
def _sobel_taps(shift: tl.tensor, position: tl.tensor, size: tl.tensor) -> tuple[Any, ...]:
    """What a pixel counts for in the smoothing, and in the difference, that are centred `shift` away along one axis."""
    first, last = (position == 0).to(tl.float32), (position == size - 1).to(tl.float32)
    # An edge pixel also stands for the padding beside it.
    return tl.where(shift == 0, 2.0 + first + last, 1.0), tl.where(shift == 0, last - first, -1.0 * shift)


@kernel
def _gradient(
    x: tl.tensor,
    x_strides: tl.tuple,
    y: tl.tensor,
    y_strides: tl.tuple,
    out: tl.tensor,
    out_strides: tl.tuple,
    sizes: tl.tuple,
    grad: tl.tensor,
    sums: tl.tensor,
    weights: tl.tuple,
    stability: tl.tensor,
    used: tl.constexpr,
) -> None:
    """With SSIM among the losses, `out` comes in holding the gradient of the summed scores."""
    blocks = _own_blocks(sizes)
    row, column, inside = _pixels(blocks, 0, 0)
    images, upstream = unpack(sizes[0]).to(tl.float32), tl.load(grad)
    pixels = blocks.height.to(tl.float32) * blocks.width.to(tl.float32)
    own = tl.load(sums + blocks.image * _SUMS + tl.arange(0, _SUMS))

    of_level = tl.zeros((_BLOCKS, 1), tl.float32)
    if used[_SPATIAL] or used[_SATURATION]:
        ours, theirs = _block_means(x, x_strides, blocks, 0, 0), _block_means(y, y_strides, blocks, 0, 0)
        share = 1.0 / (tl.maximum(_count(inside), 1.0) * unpack(sizes[4]).to(tl.float32))
        of_chroma = weights[_SATURATION] * share * _sign(_chroma(ours) - _chroma(theirs)) / _chroma(ours)
        if used[_SPATIAL]:
            for side in range(1, 9, 2):  # the four neighbours, by their places in a 3x3 window
                our_next = _block_means(x, x_strides, blocks, side // 3 - 1, side % 3 - 1)
                their_next = _block_means(y, y_strides, blocks, side // 3 - 1, side % 3 - 1)
                step = ours[3] - our_next[3]
                excess = tl.abs(step) - tl.abs(theirs[3] - their_next[3])
                of_level += tl.where(our_next[4], excess * _sign(step), 0.0)
            of_level *= weights[_SPATIAL] * share * (4.0 / 3.0)

    for channel in range(3):
        x_plane, y_plane = _plane(x, x_strides, blocks, channel), _plane(y, y_strides, blocks, channel)
        slope = of_level + tl.zeros((_BLOCKS, _PATCH * _PATCH), tl.float32)
        if used[_L1]:
            value = tl.load(x_plane + _offsets(x_strides, row, column), inside, 0.0)
            error = value - tl.load(y_plane + _offsets(y_strides, row, column), inside, 0.0)
            slope += weights[_L1] / (3.0 * pixels) * _sign(error)
        if used[_COLOUR]:
            all_three = _entry(own, _CHANNELS) + _entry(own, _CHANNELS + 1) + _entry(own, _CHANNELS + 2)
            cast = (3.0 * _entry(own, channel + _CHANNELS) - all_three) / pixels
            slope += weights[_COLOUR] * 2.0 * cast / pixels
        if used[_SATURATION]:
            mean = tl.where(channel == 0, ours[0], tl.where(channel == 1, ours[1], ours[2]))
            slope += of_chroma * (mean - ours[3])
        if used[_STRUCTURE]:
            energy = _entry(own, _ENERGY) + 3.0 * pixels * stability
            scale, ratio = 2.0 * weights[_STRUCTURE] / energy, _entry(own, _DISTANCE) / energy
            for window in range(9):  # those that hold the pixel
                near_row, near_column, exists = _pixels(blocks, window // 3 - 1, window % 3 - 1)
                across, down, edge = _sobel(x_plane, x_strides, blocks, near_row, near_column)
                wanted = _sobel(y_plane, y_strides, blocks, near_row, near_column)[2]
                smooth_down, difference_down = _sobel_taps(window // 3 - 1, row, blocks.height)
                smooth_across, difference_across = _sobel_taps(window % 3 - 1, column, blocks.width)
                taps = across * smooth_down * difference_across + down * difference_down * smooth_across
                slope += tl.where(exists, scale * ((edge - wanted) / edge - ratio) * taps, 0.0)
        pointers = _plane(out, out_strides, blocks, channel) + _offsets(out_strides, row, column)
        slope *= upstream
        if used[_SSIM]:
            slope -= weights[_SSIM] * tl.load(pointers, inside, 0.0)
        tl.store(pointers, slope / images, inside)
