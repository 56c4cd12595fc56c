"""Plane statistics in plain PyTorch."""

from torch import Tensor

from ..tensors import widened


def moments(x: Tensor) -> tuple[Tensor, Tensor]:
    """Mean and biased variance of each plane. The variance is centred, so it cannot go negative."""
    mean = x.mean((2, 3), keepdim=True)
    return mean, (x - mean).square().mean((2, 3), keepdim=True)


def plane_statistics(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    x = widened(x)
    return *moments(x), x.amax((2, 3), keepdim=True)
