"""The guided filter's fit in Triton: one kernel fits each box, and another averages the fits."""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..tensors import ceil_div
from ..triton_common import OPTIONS, kernel
from ..triton_maps import plane_and_tile, read, run_of_pixels, strided, write

_PIXELS = tl.constexpr(256)


def forward(guide: Tensor, target: Tensor, radius: int, eps: float, out: Tensor) -> None:
    images, channels, height, width = target.shape
    tiles, fits = ceil_div(height * width, _PIXELS.value), strided(out.new_empty(out.shape, dtype=torch.float32))
    sizes = height, width, tiles, radius
    _fit[(images * channels * tiles,)](strided(guide), strided(target), fits, channels, *sizes, eps, **OPTIONS)
    _average[(images * 2 * channels * tiles,)](fits, strided(out), 2 * channels, *sizes, **OPTIONS)


@triton.jit
def _neighbour(
    index: tl.tensor, y: tl.tensor, x: tl.tensor, height: tl.tensor, width: tl.tensor, radius: tl.tensor
) -> tuple[Any, ...]:
    row, column = y + (index // (2 * radius + 1) - radius), x + (index % (2 * radius + 1) - radius)
    return row, column, (row >= 0) & (row < height) & (column >= 0) & (column < width)


@kernel
def _fit(
    guide: tl.tuple,
    target: tl.tuple,
    fits: tl.tuple,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    tiles: tl.tensor,
    radius: tl.tensor,
    eps: tl.tensor,
) -> None:
    image, channel, tile = plane_and_tile(channels, tiles)
    y, x, exists = run_of_pixels(tile, height, width, _PIXELS)
    count = tl.zeros((_PIXELS,), tl.float32)
    guides, squares, targets, products = count, count, count, count
    for index in range((2 * radius + 1) * (2 * radius + 1)):
        row, column, inside = _neighbour(index, y, x, height, width, radius)
        g, t = read(guide, image, 0, row, column, inside), read(target, image, channel, row, column, inside)
        count += inside.to(tl.float32)
        guides, squares, targets, products = guides + g, squares + g * g, targets + t, products + g * t
    share = 1.0 / tl.maximum(count, 1.0)
    mean_guide, mean_target = share * guides, share * targets
    a = (share * products - mean_guide * mean_target) / (share * squares - mean_guide * mean_guide + eps)
    write(fits, image, channel, y, x, exists, a)
    write(fits, image, channels + channel, y, x, exists, mean_target - a * mean_guide)


@kernel
def _average(
    fits: tl.tuple,
    out: tl.tuple,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    tiles: tl.tensor,
    radius: tl.tensor,
) -> None:
    image, channel, tile = plane_and_tile(channels, tiles)
    y, x, exists = run_of_pixels(tile, height, width, _PIXELS)
    count, sums = tl.zeros((_PIXELS,), tl.float32), tl.zeros((_PIXELS,), tl.float32)
    for index in range((2 * radius + 1) * (2 * radius + 1)):
        row, column, inside = _neighbour(index, y, x, height, width, radius)
        count += inside.to(tl.float32)
        sums += read(fits, image, channel, row, column, inside)
    write(out, image, channel, y, x, exists, sums / tl.maximum(count, 1.0))
