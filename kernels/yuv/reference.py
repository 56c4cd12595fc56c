"""The conversions in plain PyTorch. This is also what runs on a GPU."""

from collections.abc import Sequence
from typing import NamedTuple

import torch.nn.functional as F
from torch import Tensor

Matrix = Sequence[Sequence[float]]


class Coding(NamedTuple):
    """A pixel's three levels are `matrix @ rgb + zero`, rounded, and at most `top`."""

    matrix: Matrix
    inverse: Matrix
    zero: Sequence[float]
    top: int


def to_rgb(planes: Sequence[Tensor], coding: Coding, rgb: Tensor) -> None:
    height, width = planes[0].shape
    rgb.zero_()
    for plane, zero, weights in zip(planes, coding.zero, zip(*coding.inverse, strict=True), strict=True):
        levels = plane.to(rgb.dtype) - zero
        for dim, step in enumerate(_steps(planes[0], plane)):
            levels = levels.repeat_interleave(step, dim) if step > 1 else levels
        for channel, weight in zip(rgb[0], weights, strict=True):
            channel.add_(levels[:height, :width], alpha=weight)
    rgb.clamp_(0, 1)


def from_rgb(rgb: Tensor, coding: Coding, planes: Sequence[Tensor]) -> bool:
    rgb = rgb.clamp(0, 1)
    steps = _steps(planes[0], planes[1])
    shared = F.avg_pool2d(rgb, steps, ceil_mode=True) if max(steps) > 1 else rgb
    for plane, source, weights, zero in zip(planes, (rgb, shared, shared), coding.matrix, coding.zero, strict=True):
        red, green, blue = source[0]
        levels = (red * weights[0]).add_(green, alpha=weights[1]).add_(blue, alpha=weights[2])
        # Half a level is added so that the cast to integers rounds.
        plane.copy_(levels.add_(zero + 0.5).clamp_(max=coding.top).to(plane.dtype))
    return not shared.sum().isnan()


def _steps(luma: Tensor, plane: Tensor) -> tuple[int, int]:
    """How many rows and columns share a sample of `plane`."""
    return 1 + (plane.shape[0] < luma.shape[0]), 1 + (plane.shape[1] < luma.shape[1])
