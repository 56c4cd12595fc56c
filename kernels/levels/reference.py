"""The levels in plain PyTorch."""

from collections.abc import Callable

import torch
from torch import Tensor

from ..exposure import FLOOR, MID_GREY
from ..tensors import widened


def levels(image: Tensor, plane_means: Callable[[Tensor], Tensor] = lambda x: x.mean((2, 3), keepdim=True)) -> Tensor:
    x = widened(image).clamp(min=0) + FLOOR
    gain = MID_GREY / plane_means(x).mean(1, keepdim=True).to(x.dtype)
    gained = gain * x
    log_gain = torch.log(gain).expand(-1, -1, *x.shape[2:])
    return torch.cat([log_gain, torch.log(gained / MID_GREY), torch.tanh(gained - MID_GREY)], 1).to(image.dtype)
