"""Checks the arguments and chooses the backend. The planes are integers, so there is no gradient to register.

The planes are (H, W) of uint8 or uint16, with dense rows. The second and third may have half the rows or columns,
rounded up. Such a sample is repeated on the way to RGB and is a mean on the way back. That undoes the repeat exactly,
so an unchanged picture is neither blurred nor shifted, wherever its chroma is sited.
"""

from collections.abc import Sequence
from types import ModuleType

import torch
from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..tensors import ceil_div, check_shape, new_map
from . import reference
from .reference import Coding


def yuv_to_rgb(planes: Sequence[Tensor], coding: Coding) -> Tensor:
    """Float32 in [0, 1], shaped (1, 3, H, W), on the planes' device."""
    _check(planes)
    rgb = new_map(planes[0], (1, 3, *planes[0].shape), torch.float32, torch.contiguous_format)
    _backend(rgb).to_rgb(planes, coding, rgb)
    return rgb


def rgb_to_yuv(rgb: Tensor, coding: Coding, planes: Sequence[Tensor]) -> bool:
    """Fill `planes`, which are on the CPU, from `rgb` clamped to [0, 1]. Returns False if it holds a NaN."""
    _check(planes)
    check_shape("rgb", rgb, (1, 3, *planes[0].shape))
    rgb = rgb.float()
    return _backend(rgb).from_rgb(rgb, coding, planes)


def _backend(rgb: Tensor) -> ModuleType:
    request = fused_request("yuv", rgb)
    return implementation("yuv", request, rgb) if request else reference


def _check(planes: Sequence[Tensor]) -> None:
    luma, first, second = planes
    if {plane.dtype for plane in planes} not in ({torch.uint8}, {torch.uint16}):
        raise LowlightError("the planes must be all uint8 or all uint16")
    if any(plane.stride(1) != 1 and plane.shape[1] > 1 for plane in planes):
        raise LowlightError("the planes' rows must be dense")
    sides = zip(first.shape, luma.shape, strict=True)
    if first.shape != second.shape or any(side not in (full, ceil_div(full, 2)) for side, full in sides):
        raise LowlightError(f"planes shaped {', '.join(str(tuple(plane.shape)) for plane in planes)} are not one frame")
