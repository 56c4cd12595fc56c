"""The public SSIM function and its registered ops."""

from typing import Any

import torch
from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..registration import register
from ..tensors import check_shape, new_map, promoted
from . import reference
from .reference import WINDOW


def ssim(x: Tensor, y: Tensor) -> Tensor:
    """The mean SSIM of each pair of (N, C, H, W) images with range 1, as (N,) in float32 or better.

    The window is an 11x11 Gaussian of sigma 1.5, covariances are the population's, and only whole windows count.
    """
    x, y = promoted(x=x, y=y)
    check_shape("y", y, x.shape)
    check_windows(x)
    request = fused_request("ssim", x)
    return _forward(x, y, request) if request else reference.ssim(x, y)


def check_windows(x: Tensor) -> None:
    if x.shape[1] == 0 or x.shape[2] < WINDOW or x.shape[3] < WINDOW:
        raise LowlightError(f"SSIM needs a channel of at least {WINDOW}x{WINDOW} pixels, not shape {tuple(x.shape)}")


def _new_scores(x: Tensor, y: Tensor, request: str) -> Tensor:
    return x.new_empty(x.shape[0], dtype=torch.float32)


def _fill_scores(out: Tensor, x: Tensor, y: Tensor, request: str) -> None:
    implementation("ssim", request, x).forward(x, y, out)


def _new_gradient(grad: Tensor, x: Tensor, y: Tensor, request: str) -> Tensor:
    return new_map(x)


def _fill_gradient(grad_x: Tensor, grad: Tensor, x: Tensor, y: Tensor, request: str) -> None:
    implementation("ssim", request, x).backward(grad, x, y, grad_x)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    x, y, ctx.request = inputs
    ctx.save_for_backward(x, y)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, y = ctx.saved_tensors
    grad_x = _backward(grad, x, y, ctx.request) if ctx.needs_input_grad[0] else None
    grad_y = _backward(grad, y, x, ctx.request) if ctx.needs_input_grad[1] else None  # SSIM is symmetric
    return grad_x, grad_y, None


_forward = register("ssim", _new_scores, _fill_scores, _save, _differentiate, launches=2)
_backward = register("ssim_backward", _new_gradient, _fill_gradient, launches=2)  # for each 256 MB of scratch
