"""Plane statistics on a CPU: csrc/cpu/plane_statistics.h."""

from torch import Tensor

from ..native import run_on_cpu


def forward(x: Tensor, mean: Tensor, var: Tensor, maximum: Tensor, ties: Tensor) -> None:
    run_on_cpu("plane_statistics_forward", x, mean, var, maximum, ties)


def backward(
    grad_mean: Tensor | None,
    grad_var: Tensor | None,
    grad_max: Tensor | None,
    x: Tensor,
    mean: Tensor,
    maximum: Tensor,
    ties: Tensor,
    grad_x: Tensor,
) -> None:
    given = grad_mean, grad_var, grad_max, mean, maximum, ties
    tables = [mean.new_zeros(mean.shape) if table is None else table.contiguous() for table in given]
    run_on_cpu("plane_statistics_backward", *tables[:3], x, *tables[3:], grad_x)
