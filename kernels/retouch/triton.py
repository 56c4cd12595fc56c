"""Retouching in Triton: one pass each way. A tile is (the pixels of a cell, a run of cells) of one channel."""

from typing import Any

import triton
import triton.language as tl
from torch import Tensor

from ..tensors import ceil_div
from ..triton_common import OPTIONS, kernel
from ..triton_maps import plane_and_tile, read, run_of_pixels, strided, write
from .reference import is_gated

_CELLS = tl.constexpr(256)


def forward(base: Tensor, correction: Tensor, photo: Tensor, falloff: int, out: Tensor) -> None:
    _launch(_forward, falloff, base, correction, photo, out)


def backward(grad: Tensor, base: Tensor, correction: Tensor, photo: Tensor, falloff: int, *gradients: Tensor) -> None:
    _launch(_backward, falloff, base, correction, photo, grad, *gradients)


def _launch(function: Any, falloff: int, base: Tensor, correction: Tensor, *others: Tensor) -> None:
    (images, channels), (rows, columns) = base.shape[:2], correction.shape[2:]
    factor, tiles = base.shape[2] // rows, ceil_div(rows * columns, _CELLS.value)
    maps, sizes = map(strided, (base, correction, *others)), (channels, rows, columns, tiles)
    places, gated = triton.next_power_of_2(factor**2), is_gated(channels, correction.shape[1], factor)
    function[(images * channels * tiles,)](*maps, *sizes, falloff, factor, places, gated, **OPTIONS)


@triton.jit
def _coordinates(
    channels: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    tiles: tl.tensor,
    factor: tl.constexpr,
    places: tl.constexpr,
) -> tuple[Any, ...]:
    """Of this program's tile in the base, and in the correction and its gate."""
    image, channel, tile = plane_and_tile(channels, tiles)
    y, x, exists = run_of_pixels(tile, rows, columns, _CELLS)
    place = tl.arange(0, places)[:, None]
    inside = (place < factor * factor) & exists
    pixels = image, channel, y * factor + place // factor, x * factor + place % factor, inside
    gates = image, channels * (factor * factor) + channel, y, x, exists
    return pixels, (image, channel * (factor * factor) + place, y, x, inside), gates


@triton.jit
def _changed(
    base: tl.tuple,
    correction: tl.tuple,
    photo: tl.tuple,
    at: tl.tuple,
    falloff: tl.tensor,
    factor: tl.constexpr,
    gated: tl.constexpr,
) -> tuple[Any, ...]:
    """Both sides of the minimum, and the first one's slopes in the correction, the cell's mean and the gate."""
    x, dark = read(base, *at[0]), 1.0 - read(photo, *at[0])
    share = dark
    for _ in range(falloff - 1):
        share *= dark
    changed = x + read(correction, *at[1]) * share
    smoothing, to_mean = tl.zeros_like(x), tl.zeros_like(x)
    if gated:
        gates = read(correction, *at[2])
        smoothing, to_mean = dark * gates, dark * (tl.sum(x, 0) / (factor * factor) - x)
        changed += gates * to_mean
    return changed, 0.5 + 0.5 * x, share, smoothing, to_mean


@kernel
def _forward(
    base: tl.tuple,
    correction: tl.tuple,
    photo: tl.tuple,
    out: tl.tuple,
    channels: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    tiles: tl.tensor,
    falloff: tl.tensor,
    factor: tl.constexpr,
    places: tl.constexpr,
    gated: tl.constexpr,
) -> None:
    at = _coordinates(channels, rows, columns, tiles, factor, places)
    changed, most, _, _, _ = _changed(base, correction, photo, at, falloff, factor, gated)
    write(out, *at[0], tl.where(changed > most, most, changed))


@kernel
def _backward(
    base: tl.tuple,
    correction: tl.tuple,
    photo: tl.tuple,
    grad: tl.tuple,
    grad_base: tl.tuple,
    grad_correction: tl.tuple,
    channels: tl.tensor,
    rows: tl.tensor,
    columns: tl.tensor,
    tiles: tl.tensor,
    falloff: tl.tensor,
    factor: tl.constexpr,
    places: tl.constexpr,
    gated: tl.constexpr,
) -> None:
    at = _coordinates(channels, rows, columns, tiles, factor, places)
    changed, most, share, smoothing, to_mean = _changed(base, correction, photo, at, falloff, factor, gated)
    g = read(grad, *at[0])
    # A tie shares the gradient, as in torch.minimum.
    of_changed = tl.where(changed > most, 0.0, tl.where(changed == most, 0.5 * g, g))
    of_base = 0.5 * (g + of_changed)
    if gated:
        smoothed = of_changed * smoothing
        of_base += tl.sum(smoothed, 0) / (factor * factor) - smoothed
        write(grad_correction, *at[2], tl.sum(of_changed * to_mean, 0))
    write(grad_base, *at[0], of_base)
    write(grad_correction, *at[1], of_changed * share)
