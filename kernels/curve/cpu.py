"""The curve on a CPU: csrc/cpu/curve.h."""

from torch import Tensor

from ..native import run_on_cpu


def forward(image: Tensor, params: Tensor, out: Tensor) -> None:
    run_on_cpu("curve_forward", image, params, out)


def backward(grad: Tensor, image: Tensor, params: Tensor, grad_image: Tensor, grad_params: Tensor) -> None:
    run_on_cpu("curve_backward", grad, image, params, grad_image, grad_params)
