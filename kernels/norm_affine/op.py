"""The public normalise-affine functions and their registered ops."""

from typing import Any

import torch
from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..registration import register
from ..tensors import check_shape, new_map, promoted
from . import reference
from .reference import Trace
from .stop import Stop


def norm_affine(x: Tensor, alpha: Tensor, beta: Tensor, eps: float = 1e-5) -> Tensor:
    """`relu((alpha + 1) * (x - mean) / sqrt(var + eps) + beta)`, with the mean and biased variance of each plane.

    `x`, `alpha` and `beta` are all (N, C, H, W).
    """
    return norm_affine_trace(x, alpha, beta, 1, eps).output


def norm_affine_loop(x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float = 1e-5) -> Tensor:
    """`norm_affine`, fed back `steps` times. The fused backends keep no intermediate map for the backward pass."""
    return norm_affine_trace(x, alpha, beta, steps, eps).output


def norm_affine_trace(
    x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float = 1e-5, stop: Stop | None = None
) -> Trace:
    """The loop with its statistics and, given `stop`, an early stop for each image. Only `output` has a gradient."""
    x, alpha, beta = _checked_maps(x, alpha, beta, eps)
    _check_count("steps", steps)
    if stop is not None:
        _check_count("stop.patience", stop.patience)
        weight = _checked_table("stop.weight", stop.weight, (x.shape[1],), x)
        stop = Stop(weight, _checked_table("stop.bias", stop.bias, (1,), x), stop.threshold, stop.patience)
    if request := fused_request("norm_affine", x):
        return Trace(*_forward(x, alpha, beta, steps, eps, *(stop or (None, None, 0.0, 0)), request))
    return reference.norm_affine_trace(x, alpha, beta, steps, eps, stop)


def norm_affine_replay(
    x: Tensor, alpha: Tensor, beta: Tensor, mean: Tensor, var: Tensor, depth: Tensor, eps: float = 1e-5
) -> Tensor:
    """The loop's steps with the statistics of a `Trace`. It is pointwise, so it suits tiles. For inference only."""
    x, alpha, beta = _checked_maps(x, alpha, beta, eps)
    if mean.ndim != 3 or mean.shape[1] == 0:
        raise LowlightError(f"mean must be (N, steps, C), not {tuple(mean.shape)}")
    shape = (x.shape[0], mean.shape[1], x.shape[1])
    mean, var = _checked_table("mean", mean, shape, x), _checked_table("var", var, shape, x)
    check_shape("depth", depth, shape[:1])
    # Kernels index the statistics by depth, and reading it here would wait for the GPU.
    depth = depth.clamp(0, shape[1]).to(x.device, torch.int32)
    if request := fused_request("norm_affine", x):
        return _replay(x, alpha, beta, mean, var, depth, eps, request)
    return reference.norm_affine_replay(x, alpha, beta, mean, var, depth, eps)


def _checked_maps(x: Tensor, alpha: Tensor, beta: Tensor, eps: float) -> list[Tensor]:
    maps = promoted(x=x, alpha=alpha, beta=beta)
    check_shape("alpha", alpha, x.shape)
    check_shape("beta", beta, x.shape)
    if not eps >= 0:
        raise LowlightError(f"eps must not be negative, but is {eps}")
    return maps


def _check_count(name: str, count: int) -> None:
    if not isinstance(count, int | torch.SymInt) or count < 1:
        raise LowlightError(f"{name} must be a whole number of at least 1, not {count!r}")


def _checked_table(name: str, table: Tensor, shape: tuple[int, ...], x: Tensor) -> Tensor:
    """A small side input as the backends expect it: dense, detached, beside `x`, and in the dtype of its statistics."""
    check_shape(name, table, shape)
    return table.detach().to(x.device, torch.promote_types(x.dtype, torch.float32)).contiguous()


def _new_trace(
    x: Tensor,
    alpha: Tensor,
    beta: Tensor,
    steps: int,
    eps: float,
    weight: Tensor | None,
    bias: Tensor | None,
    threshold: float,
    patience: int,
    request: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    mean = x.new_empty((x.shape[0], steps, x.shape[1]), dtype=torch.float32)
    return new_map(x), mean, torch.empty_like(mean), x.new_empty(x.shape[0], dtype=torch.int32)


def _fill_trace(
    trace: tuple[Tensor, ...], x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, *others: Any
) -> None:
    weight, bias, threshold, patience, request = others
    stop = None if weight is None else Stop(weight, bias, threshold, patience)
    implementation("norm_affine", request, x).forward(x, alpha, beta, steps, eps, stop, *trace)


def _new_replay(
    x: Tensor, alpha: Tensor, beta: Tensor, mean: Tensor, var: Tensor, depth: Tensor, eps: float, request: str
) -> Tensor:
    return new_map(x)


def _fill_replay(out: Tensor, x: Tensor, *others: Any) -> None:
    alpha, beta, mean, var, depth, eps, request = others
    implementation("norm_affine", request, x).replay(x, alpha, beta, mean, var, depth, eps, out)


def _new_gradients(
    grad: Tensor,
    x: Tensor,
    alpha: Tensor,
    beta: Tensor,
    mean: Tensor,
    var: Tensor,
    depth: Tensor,
    eps: float,
    request: str,
) -> tuple[Tensor, Tensor, Tensor]:
    return new_map(x), new_map(x), new_map(x)


def _fill_gradients(gradients: tuple[Tensor, ...], grad: Tensor, x: Tensor, *others: Any) -> None:
    alpha, beta, mean, var, depth, eps, request = others
    backend = implementation("norm_affine", request, x)
    backend.backward(grad, x, alpha, beta, mean, var, depth, eps, *gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    x, alpha, beta, _, ctx.eps, *_, ctx.request = inputs
    ctx.save_for_backward(x, alpha, beta, *output[1:])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # zeros for the statistics would cost three launches


def _differentiate(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    gradients = [None] * 3 if grad is None else _backward(grad, *ctx.saved_tensors, ctx.eps, ctx.request)
    return *gradients, *[None] * 7


def _forward_launches(
    x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, weight: Tensor | None, *_: Any
) -> int:
    """One writes the output. A step takes two, and a third to stop."""
    return 1 + steps * (2 if weight is None else 3)


def _backward_launches(grad: Tensor, x: Tensor, alpha: Tensor, beta: Tensor, mean: Tensor, *_: Any) -> int:
    """A loop of more than ten steps is taken in runs, which need a few more."""
    return 1 + 2 * mean.shape[1]


_forward = register("norm_affine", _new_trace, _fill_trace, _save, _differentiate, _forward_launches)
_replay = register("norm_affine_replay", _new_replay, _fill_replay)
_backward = register("norm_affine_backward", _new_gradients, _fill_gradients, launches=_backward_launches)
