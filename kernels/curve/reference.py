"""The curve in plain PyTorch."""

from torch import Tensor

from ..tensors import as_output, widened


def iterative_curve(image: Tensor, params: Tensor) -> Tensor:
    x = widened(image)
    for a in widened(params).split(image.shape[1], dim=1):
        x = x + a * x * (1 - x)
    return as_output(x, image)
