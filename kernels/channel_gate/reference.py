"""The channel gate in plain PyTorch."""

import torch
from torch import Tensor

from ..plane_statistics.reference import plane_statistics
from ..tensors import as_output, widened


def gates(mean: Tensor, maximum: Tensor, weight: Tensor, bias: Tensor, scale: float) -> Tensor:
    pooled = scale * torch.cat([mean, maximum], 1).flatten(1)
    # Not a matrix product, which autocast would round.
    return torch.relu((pooled.unsqueeze(1) * weight.flatten(1)).sum(2) + bias)[..., None, None]


def channel_gate(x: Tensor, weight: Tensor, bias: Tensor, scale: float) -> Tensor:
    mean, _, maximum = plane_statistics(x)
    return as_output(torch.relu(widened(x) * gates(mean, maximum, weight, bias, scale)), x)
