"""What the Triton kernels share: cutting maps into tiles, addressing a tile, and centred moments.

A tile is part of one image: (pixels,) of one channel where pixels are innermost in memory, and (pixels, channels) where
channels are, so both formats are read in order. The programs that share a plane take its tiles in turn.
"""

import inspect
import math
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cache, lru_cache
from typing import Any, NamedTuple

import torch
import triton
import triton.language as tl
from torch import Tensor

WARPS = 4
OPTIONS = {"num_warps": WARPS, "enable_fp_fusion": True}  # for every launch
MAX_SPLITS = tl.constexpr(1024)  # one program merges all of a plane's partial results at once
_DTYPES = {torch.float32: tl.float32, torch.float16: tl.float16, torch.bfloat16: tl.bfloat16}


class Tuning(NamedTuple):
    """What a kernel asks of its tiles."""

    elements: int  # of a tile, for each thread
    vector: int = 8  # the most elements in one load; a thread keeps the statistics of as many channels
    channels: int = 32  # the most in a tile
    occupancy: int | None = None  # programs for each multiprocessor, in a reduction; None gives each tile its own


@dataclass(frozen=True)
class Tile:
    """All that a kernel is compiled for."""

    dtype: tl.dtype
    pixels: int
    channels: int
    flat: bool  # in every map, rows follow one another evenly and the innermost stride is 1
    vector: int  # every map is aligned to this many elements

    def __repr__(self) -> str:  # Triton makes it part of function names
        return f"{self.dtype}_{self.pixels}x{self.channels}_{self.flat}_{self.vector}"


class Plan(NamedTuple):
    tile: Tile
    programs: int
    splits: int  # programs that share a plane
    extent: tuple[int, ...]  # for `locate`
    strides: tuple[tuple[int, ...], ...]


class Place(NamedTuple):
    """A program's share of the maps."""

    image: tl.tensor
    channel: tl.tensor  # (tile.channels,), or a scalar
    exists: tl.tensor  # which of those channels do
    plane: tl.tensor  # image * channels + channel
    split: tl.tensor
    splits: tl.tensor
    tiles: tl.tensor  # in a plane
    channels: tl.tensor
    pixels: tl.tensor
    width: tl.tensor


class Spot(NamedTuple):
    """One tile of a `Place`."""

    image: tl.tensor
    channel: tl.tensor
    start: tl.tensor  # the first pixel
    width: tl.tensor
    inside: tl.tensor  # of the tile's shape


def kernel(function: Callable[..., None]) -> Any:
    """`triton.jit`, but compiled once for all values and alignments of its run-time arguments."""
    parameters = inspect.signature(function).parameters.values()
    return triton.jit(function, do_not_specialize=[p.name for p in parameters if p.annotation is not tl.constexpr])


def pack(*values: int) -> tuple[int, ...]:
    """Integers as one argument.

    Inside a tuple Triton ignores `do_not_specialize` and compiles anew for each entry that is 1 or a multiple of 16.
    Times 16, all entries look alike to it.
    """
    return tuple(16 * value for value in values)


@triton.jit
def unpack(value: tl.tensor, multiple: tl.constexpr = 1) -> tl.tensor:
    """An entry of `pack`, in a form from which the compiler can tell that it is a multiple of `multiple`."""
    return value // (16 * multiple) * multiple


@cache
def multiprocessors(device: torch.device) -> int:
    return torch.cuda.get_device_properties(device).multi_processor_count if device.type == "cuda" else 1


def plan(tuning: Tuning, *maps: Tensor) -> Plan:
    """Cut maps into tiles. The last gives the shape and the format; the others may have more channels."""
    lead = maps[-1]
    alignment = math.gcd(16, *(tensor.data_ptr() for tensor in maps)) // lead.element_size()
    strides = tuple(tensor.stride() for tensor in maps)
    return _plan(tuning, lead.dtype, lead.shape, strides, alignment, multiprocessors(lead.device))


@lru_cache(maxsize=1024)
def _plan(
    tuning: Tuning,
    dtype: torch.dtype,
    shape: Sequence[int],
    strides: Sequence[Sequence[int]],
    alignment: int,
    processors: int,
) -> Plan:
    images, channels, height, width = shape
    pixels = height * width
    # A dimension of size 1 may have any stride.
    strides = [(n * (images > 1), c, h, w if width > 1 else h) for n, c, h, w in strides]
    flat = height == 1 or width == 1 or all(h == width * w for _, _, h, w in strides)
    if channels > 1 and strides[-1][1] == 1:
        across = min(tuning.channels, 4 if channels <= 4 else 16 if channels <= 16 else 32)
        flat = flat and all(c == 1 and w < 2**16 for _, c, _, w in strides)  # offsets in a tile then fit 32 bits
        multiples = [channels, *(stride for n, _, _, w in strides for stride in (n, w))]
    else:
        across = 1
        flat = flat and all(w == 1 for *_, w in strides)
        multiples = [pixels, *(stride for n, c, _, _ in strides for stride in (n, c))]
    vector = min(tuning.vector, tuning.elements, 16 // dtype.itemsize)
    aligned = flat and math.gcd(alignment, *multiples) % vector == 0
    tile = Tile(_DTYPES[dtype], 32 * WARPS * tuning.elements // across, across, flat, vector if aligned else 1)

    groups = images * -(-channels // tile.channels)
    splits = tiles = -(-pixels // tile.pixels)
    if tuning.occupancy:
        wanted = min(max(tuning.occupancy * processors // groups, 1), MAX_SPLITS.value)
        splits = -(-tiles // -(-tiles // wanted))
    extent = pack(channels, pixels, width, splits)
    return Plan(tile, groups * splits, splits, extent, tuple(pack(*each) for each in strides))


def launch(function: Any, cut: Plan, maps: Sequence[Tensor], *arguments: Any) -> None:
    """Run `function(*maps, extent, tile, *arguments)` over a plan. Each map arrives as `load` and `store` take it."""
    views = [(16 * tensor.data_ptr(), *strides) for tensor, strides in zip(maps, cut.strides, strict=True)]
    function[(cut.programs,)](*views, cut.extent, cut.tile, *arguments, **OPTIONS)


def launch_pointwise(function: Any, tuning: Tuning, maps: Sequence[Tensor], *arguments: Any) -> None:
    launch(function, plan(tuning, *maps), maps, *arguments)


@triton.jit
def locate(extent: tl.tuple, tile: tl.constexpr) -> Place:
    channels = unpack(extent[0], tile.vector if tile.channels > 1 else 1)
    pixels = unpack(extent[1], 1 if tile.channels > 1 else tile.vector)
    splits = unpack(extent[3])
    groups = (channels + (tile.channels - 1)) // tile.channels
    program = tl.program_id(0)
    image = (program // groups // splits).to(tl.int64)
    channel = program % groups * tile.channels
    if tile.channels > 1:
        channel += tl.arange(0, tile.channels)
    plane = image * channels + channel
    tiles = ((pixels + (tile.pixels - 1)) // tile.pixels).to(tl.int32)
    split = (program // groups % splits).to(tl.int32)
    return Place(image, channel, channel < channels, plane, split, splits, tiles, channels, pixels, unpack(extent[2]))


@triton.jit
def _pixel_indices(tile: tl.constexpr) -> tl.tensor:
    pixel = tl.arange(0, tile.pixels)
    if tile.channels > 1:
        pixel = pixel[:, None]
    return pixel


@triton.jit
def spot(place: Place, index: tl.tensor, tile: tl.constexpr) -> Spot:
    start = tl.cast(index, tl.int64) * tile.pixels
    left = tl.minimum(place.pixels - start, tile.pixels).to(tl.int32)
    inside = _pixel_indices(tile) < left
    if tile.channels > 1:
        inside &= place.exists
    return Spot(place.image, place.channel, start, place.width, inside)


@triton.jit
def _pointers(view: tl.tuple, at: Spot, tile: tl.constexpr) -> tl.tensor:
    address = (view[0].to(tl.int64) >> 4).to(tl.pointer_type(tile.dtype))
    first = tl.multiple_of(address, tile.vector * tile.dtype.primitive_bitwidth // 8)
    first += at.image * unpack(view[1], tile.vector)
    pixel = _pixel_indices(tile)
    if not tile.flat:
        column = (at.start % at.width).to(at.width.dtype) + pixel
        row = at.start // at.width + column // at.width
        within = row * unpack(view[3]) + (column % at.width).to(tl.int64) * unpack(view[4])
        across = at.channel.to(tl.int64) * unpack(view[2])
        if tile.channels > 1:
            # The hint only lays threads along the channels. With no alignment known, each element is loaded alone.
            across = tl.max_contiguous(across, tl.constexpr(tile.channels))
        pointers = first + (within + across)
    elif tile.channels > 1:
        stride = unpack(view[4], tile.vector)
        pointers = first + at.start * stride + (pixel * stride + at.channel)
    else:
        pointers = first + at.start + at.channel.to(tl.int64) * unpack(view[2], tile.vector) + pixel
    return pointers


@triton.jit
def load(view: tl.tuple, at: Spot, tile: tl.constexpr) -> tl.tensor:
    """A tile in float32, with zeros past the edges."""
    return tl.load(_pointers(view, at, tile), at.inside, 0.0).to(tl.float32)


@triton.jit
def store(view: tl.tuple, at: Spot, tile: tl.constexpr, values: tl.tensor) -> None:
    tl.store(_pointers(view, at, tile), values.to(tile.dtype), at.inside)


@triton.jit
def zeros(place: Place, tile: tl.constexpr) -> tl.tensor:
    return tl.zeros((_pixel_indices(tile) + place.channel).shape, tl.float32)


@triton.jit
def add_sample(moments: tl.tuple, values: tl.tensor, inside: tl.tensor, seen: tl.tensor) -> tuple[Any, ...]:
    """Welford's update of (mean, summed squared distances) in each element of a tile, after `seen` earlier tiles."""
    mean, squares = moments
    distance = tl.where(inside, values - mean, 0.0)
    share = 1.0 / (seen + 1.0)
    return mean + distance * share, squares + distance * (distance * (1.0 - share))


@triton.jit
def merge_moments(total: tl.tensor, count: tl.tensor, mean: tl.tensor, squares: tl.tensor) -> tuple[Any, ...]:
    """Merge (count, mean, summed squared distances) along the first axis. `total` is the sum of `count`."""
    rough = tl.sum(count * mean, 0) / total
    # The correction makes the mean of a constant plane exact; normalising would magnify its last bit.
    merged = rough + tl.sum(count * (mean - rough), 0) / total
    return merged, tl.sum(squares + count * (mean - merged) * (mean - merged), 0)


@triton.jit
def store_partial(
    partials: tl.tensor, place: Place, field: tl.constexpr, fields: tl.constexpr, values: tl.tensor
) -> None:
    """Write a program's result for each of its channels into `partials`, which is (planes, fields, splits)."""
    tl.store(partials + (place.plane * fields + field) * place.splits + place.split, values, place.exists)


@triton.jit
def load_partials(partials: tl.tensor, splits: tl.tensor, field: tl.constexpr, fields: tl.constexpr) -> tl.tensor:
    """One field of the plane that this program merges, with zeros past the end."""
    split = tl.arange(0, MAX_SPLITS)
    return tl.load(partials + (tl.program_id(0).to(tl.int64) * fields + field) * splits + split, split < splits, 0.0)


@triton.jit
def store_moments(
    partials: tl.tensor, fields: tl.constexpr, place: Place, tile: tl.constexpr, moments: tl.tuple
) -> None:
    """Reduce what `add_sample` gathered over all of a program's tiles into the first three fields."""
    visits = (place.tiles - 1 - place.split) // place.splits
    last = spot(place, place.split + visits * place.splits, tile)
    total = (visits.to(tl.int64) * tile.pixels + tl.minimum(place.pixels - last.start, tile.pixels)).to(tl.float32)
    mean, squares = merge_moments(total, visits + last.inside.to(tl.float32), moments[0], moments[1])
    store_partial(partials, place, 0, fields, total)
    store_partial(partials, place, 1, fields, mean)
    store_partial(partials, place, 2, fields, squares)


@triton.jit
def plane_moments(partials: tl.tensor, splits: tl.tensor, fields: tl.constexpr) -> tuple[Any, ...]:
    """Mean and biased variance of this program's plane, from `store_moments`."""
    counts = load_partials(partials, splits, 0, fields)
    total = tl.sum(counts)
    mean, squares = merge_moments(
        total, counts, load_partials(partials, splits, 1, fields), load_partials(partials, splits, 2, fields)
    )
    return mean, squares / total
