"""What the ops of exposure and tone share."""

from collections.abc import Sequence

import torch
from torch import Tensor

MID_GREY = 0.45
# One 8-bit level: below it a logarithm would only magnify rounding.
FLOOR = 1 / 255


def luma(rgb: Tensor) -> Tensor:
    """BT.601's, as (N, 1, H, W)."""
    return 0.299 * rgb[:, :1] + 0.587 * rgb[:, 1:2] + 0.114 * rgb[:, 2:]


def ramp(x: Tensor, start: Tensor | float, stop: Tensor | float) -> Tensor:
    """0 up to `start`, 1 from `stop` on, and linear between."""
    return ((x - start) / (stop - start)).clamp(0, 1)


def needs_gradient(x: Tensor) -> bool:
    return x.requires_grad and torch.is_grad_enabled()


def is_map_for(first: Tensor, x: Tensor, shape: Sequence[int]) -> bool:
    """Whether a kernel that runs on `first` can read `x` as a map of this shape."""
    readable = x.dtype in (torch.float32, torch.float16, torch.bfloat16) and x.device == first.device
    return readable and x.shape == shape and x.numel() > 0
