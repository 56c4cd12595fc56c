"""The conversions on a CPU, in one pass each: csrc/cpu/yuv.h."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..native import run_on_cpu
from ..tensors import new_map
from .reference import Coding


def to_rgb(planes: Sequence[Tensor], coding: Coding, rgb: Tensor) -> None:
    run_on_cpu("yuv_to_rgb", [plane[None, None] for plane in planes], coding.inverse, coding.zero, rgb)


def from_rgb(rgb: Tensor, coding: Coding, planes: Sequence[Tensor]) -> bool:
    if rgb.stride(3) != 1:
        rgb = new_map(rgb, layout=torch.contiguous_format).copy_(rgb)
    has_nan = rgb.new_zeros(1, dtype=torch.int32)
    maps = [plane[None, None] for plane in planes]
    run_on_cpu("rgb_to_yuv", rgb, coding.matrix, coding.zero, coding.top, maps, has_nan)
    return not has_nan
