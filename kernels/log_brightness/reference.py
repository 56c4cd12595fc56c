"""The log brightness in plain PyTorch."""

import torch
from torch import Tensor

from ..tensors import widened


def log_brightness(x: Tensor, offset: float) -> Tensor:
    return torch.log(widened(x).mean(1, keepdim=True).clamp(min=0) + offset).to(x.dtype)
