"""The fused losses on a CPU: csrc/cpu/image_losses.cpp."""

from torch import Tensor

from ..native import run_on_cpu
from .reference import CHROMA_EPS, SOBEL_EPS


def forward(
    image: Tensor,
    target: Tensor,
    weights: list[float],
    stability: float,
    scores: Tensor,
    total: Tensor,
    values: Tensor,
    sums: Tensor,
) -> None:
    settings = weights, stability, SOBEL_EPS, CHROMA_EPS
    run_on_cpu("image_losses_forward", image, target, settings, scores, total, values, sums)


def backward(
    grad: Tensor, image: Tensor, target: Tensor, sums: Tensor, weights: list[float], stability: float, out: Tensor
) -> None:
    run_on_cpu("image_losses_backward", grad, image, target, (weights, stability, SOBEL_EPS, CHROMA_EPS), sums, out)
