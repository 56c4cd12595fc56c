"""SSIM (Wang et al., 2004) in plain PyTorch."""

import math
from contextlib import nullcontext

import torch
from einops import rearrange, repeat
from torch import Tensor
from torch.nn.functional import conv2d

from ..tensors import widened

WINDOW = 11
SIGMA = 1.5
C1, C2 = 0.01**2, 0.03**2
_BELL = [math.exp(-((tap - WINDOW // 2) ** 2) / (2 * SIGMA**2)) for tap in range(WINDOW)]
TAPS = tuple(value / sum(_BELL) for value in _BELL)


def blur(x: Tensor) -> Tensor:
    """The Gaussian mean of every whole window."""
    # Made on the device, since a CUDA graph cannot capture a copy from the host.
    offsets = torch.arange(WINDOW, dtype=x.dtype, device=x.device) - WINDOW // 2
    taps = repeat(torch.softmax(-offsets.square() / (2 * SIGMA**2), 0), "w -> c 1 1 w", c=x.shape[1])
    autocast = x.device.type != "meta" and torch.is_autocast_enabled(x.device.type)
    with torch.autocast(x.device.type, enabled=False) if autocast else nullcontext():
        rows = conv2d(x, taps, groups=x.shape[1])
        return conv2d(rows, rearrange(taps, "c 1 1 h -> c 1 h 1"), groups=x.shape[1])


def ssim(x: Tensor, y: Tensor) -> Tensor:
    x, y = widened(x), widened(y)
    mean_x, mean_y, squares, product = blur(torch.cat([x, y, x * x + y * y, x * y], 1)).chunk(4, 1)
    squared_means, product_of_means = mean_x * mean_x + mean_y * mean_y, mean_x * mean_y
    luminance = (2 * product_of_means + C1) / (squared_means + C1)
    structure = (2 * (product - product_of_means) + C2) / (squares - squared_means + C2)
    return (luminance * structure).mean((1, 2, 3))
