"""The channel gate on a CPU. Launches cost little there, so only the planes' statistics have kernels of our own."""

import torch
from torch import Tensor

from ..plane_statistics import cpu as plane_statistics
from . import reference


def forward(
    x: Tensor, weight: Tensor, bias: Tensor, scale: float, mean: Tensor, maximum: Tensor, gates: Tensor, out: Tensor
) -> None:
    gates.copy_(reference.gates(mean, maximum, weight, bias, scale))
    torch.mul(x, gates, out=out).relu_()


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: float,
    tables: tuple[Tensor, ...],
    grad_x: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
) -> None:
    mean, maximum, ties, gates = tables
    x = x.float()
    passed = torch.where(x <= 0, 0, grad.float())
    of_scores = torch.where(gates <= 0, 0, (passed * x).sum((2, 3), keepdim=True)).unsqueeze(2)
    torch.sum(of_scores.flatten(1), 0, out=grad_bias)
    torch.sum(of_scores * (scale * torch.cat([mean, maximum], 1)).unsqueeze(1), 0, out=grad_weight)
    of_mean, of_max = (scale * (of_scores * weight).sum(1)).chunk(2, 1)
    of_statistics = torch.empty_like(x)
    plane_statistics.backward(of_mean, None, of_max, x, mean, maximum, ties, of_statistics)
    torch.addcmul(of_statistics, passed, gates, out=grad_x)
