"""Normalise-affine on a CPU: csrc/cpu/norm_affine.h."""

import torch
from torch import Tensor

from ..native import run_on_cpu
from ..tensors import memory_format, new_map
from .stop import Stop


def forward(
    x: Tensor,
    alpha: Tensor,
    beta: Tensor,
    steps: int,
    eps: float,
    stop: Stop | None,
    out: Tensor,
    mean: Tensor,
    var: Tensor,
    depth: Tensor,
) -> None:
    for table in (mean, var):  # the kernels leave out the steps past a stop
        table.zero_()
    maps, rule = _laid_out_as(out, x, alpha, beta), stop or (None, None, 0.0, 0)
    run_on_cpu("norm_affine_forward", *maps, steps, eps, *rule, _workspace(out, steps), out, mean, var, depth)


def replay(
    x: Tensor, alpha: Tensor, beta: Tensor, mean: Tensor, var: Tensor, depth: Tensor, eps: float, out: Tensor
) -> None:
    run_on_cpu("norm_affine_replay", *_laid_out_as(out, x, alpha, beta), mean.shape[1], eps, mean, var, depth, out)


def backward(
    grad: Tensor,
    x: Tensor,
    alpha: Tensor,
    beta: Tensor,
    mean: Tensor,
    var: Tensor,
    depth: Tensor,
    eps: float,
    grad_x: Tensor,
    grad_alpha: Tensor,
    grad_beta: Tensor,
) -> None:
    maps, steps = _laid_out_as(grad_x, grad, x, alpha, beta), mean.shape[1]
    carry = _workspace(grad_x, steps)
    run_on_cpu("norm_affine_backward", *maps, steps, eps, mean, var, depth, carry, grad_x, grad_alpha, grad_beta)


def _laid_out_as(out: Tensor, *maps: Tensor) -> list[Tensor]:
    """Copy any map whose elements lie far apart in the order of `out`. It would be gathered in every pass otherwise."""
    layout = memory_format(out)
    innermost = 1 if layout == torch.channels_last else 3
    return [tensor.contiguous(memory_format=layout) if tensor.stride(innermost) > 2 else tensor for tensor in maps]


def _workspace(out: Tensor, steps: int) -> Tensor:
    """Where float32 values pass from step to step: the output itself, unless it is too narrow."""
    return out if out.dtype == torch.float32 or steps == 1 else new_map(out, dtype=torch.float32)
