"""The public plane-statistics function and its registered ops."""

from typing import Any

import torch
from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..registration import register
from ..tensors import new_map, promoted
from . import reference


def plane_statistics(x: Tensor) -> tuple[Tensor, Tensor, Tensor]:
    """Mean, biased variance and maximum of each plane of (N, C, H, W), each (N, C, 1, 1) in float32 or better.

    Elements that tie for the maximum share its gradient, as in `torch.amax`.
    """
    (x,) = promoted(x=x)
    if x.shape[2] == 0 or x.shape[3] == 0:
        raise LowlightError(f"x has no pixels: its shape is {tuple(x.shape)}")
    request = fused_request("plane_statistics", x)
    return _forward(x, request)[:3] if request else reference.plane_statistics(x)


def _new_statistics(x: Tensor, request: str) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    mean, var, maximum, ties = (x.new_empty((x.shape[0], x.shape[1], 1, 1), dtype=torch.float32) for _ in range(4))
    return mean, var, maximum, ties


def _fill_statistics(statistics: tuple[Tensor, ...], x: Tensor, request: str) -> None:
    implementation("plane_statistics", request, x).forward(x, *statistics)


def _new_gradient(
    grad_mean: Tensor | None,
    grad_var: Tensor | None,
    grad_max: Tensor | None,
    x: Tensor,
    mean: Tensor,
    maximum: Tensor,
    ties: Tensor,
    request: str,
) -> Tensor:
    return new_map(x)


def _fill_gradient(grad_x: Tensor, *arguments: Any) -> None:
    *grads, x, mean, maximum, ties, request = arguments
    implementation("plane_statistics", request, x).backward(*grads, x, mean, maximum, ties, grad_x)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, ctx.request = inputs
    mean, _, maximum, ties = output
    ctx.save_for_backward(x, mean, maximum, ties)
    ctx.mark_non_differentiable(ties)
    ctx.set_materialize_grads(False)  # zeros for an unused statistic would cost a launch


def _differentiate(ctx: Any, *grads: Tensor | None) -> tuple[Tensor, None]:
    x, mean, maximum, ties = ctx.saved_tensors
    return _backward(*grads[:3], x, mean, maximum, ties, ctx.request), None


_forward = register("plane_statistics", _new_statistics, _fill_statistics, _save, _differentiate, launches=2)
_backward = register("plane_statistics_backward", _new_gradient, _fill_gradient)
