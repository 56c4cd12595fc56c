"""SSIM on a CPU: csrc/cpu/ssim.h."""

from torch import Tensor

from ..native import run_on_cpu
from .reference import C1, C2, TAPS


def forward(x: Tensor, y: Tensor, out: Tensor) -> None:
    run_on_cpu("ssim_forward", x, y, TAPS, C1, C2, out)


def backward(grad: Tensor, x: Tensor, y: Tensor, grad_x: Tensor) -> None:
    run_on_cpu("ssim_backward", grad.contiguous(), x, y, TAPS, C1, C2, grad_x)
