"""The public channel-gate function and its registered ops."""

from typing import Any

import torch
from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..registration import register
from ..tensors import check_shape, new_map, promoted
from . import reference


def channel_gate(x: Tensor, weight: Tensor, bias: Tensor, scale: float = 1.0) -> Tensor:
    """`relu(x * relu(conv1x1(scale * [mean, max])))`, with the mean and maximum of each plane of (N, C, H, W).

    `weight` is (C, 2C, 1, 1) and `bias` (C,). The gates are computed in float32 or better, whatever the dtype of `x`.
    """
    (x,) = promoted(x=x)
    if x.shape[2] == 0 or x.shape[3] == 0:
        raise LowlightError(f"x has no pixels: its shape is {tuple(x.shape)}")
    check_shape("weight", weight, (x.shape[1], 2 * x.shape[1], 1, 1))
    check_shape("bias", bias, (x.shape[1],))
    weight, bias = (table.to(x.device, torch.promote_types(x.dtype, torch.float32)) for table in (weight, bias))
    if request := fused_request("channel_gate", x):
        return _forward(x, weight.contiguous(), bias.contiguous(), scale, request)[0]
    return reference.channel_gate(x, weight, bias, scale)


def _new_outputs(x: Tensor, weight: Tensor, bias: Tensor, scale: float, request: str) -> tuple[Tensor, Tensor]:
    """The result, and five tables: the planes' means, variances, maxima, ties for those, and gates."""
    return new_map(x), weight.new_empty((5, x.shape[0], x.shape[1], 1, 1))


def _fill_outputs(
    outputs: tuple[Tensor, Tensor], x: Tensor, weight: Tensor, bias: Tensor, scale: float, request: str
) -> None:
    out, (mean, var, maximum, ties, gates) = outputs
    implementation("plane_statistics", request, x).forward(x, mean, var, maximum, ties)
    implementation("channel_gate", request, x).forward(x, weight, bias, scale, mean, maximum, gates, out)


def _new_gradients(
    grad: Tensor, x: Tensor, weight: Tensor, tables: Tensor, scale: float, request: str
) -> tuple[Tensor, Tensor, Tensor]:
    return new_map(x), weight.new_empty(weight.shape), weight.new_empty(weight.shape[0])


def _fill_gradients(
    gradients: tuple[Tensor, ...], grad: Tensor, x: Tensor, weight: Tensor, tables: Tensor, scale: float, request: str
) -> None:
    mean, _, maximum, ties, gates = tables
    backend = implementation("channel_gate", request, x)
    backend.backward(grad, x, weight, scale, (mean, maximum, ties, gates), *gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, Tensor]) -> None:
    x, weight, _, *ctx.settings = inputs
    ctx.save_for_backward(x, weight, output[1])
    ctx.mark_non_differentiable(output[1])
    ctx.set_materialize_grads(False)  # zeros for the tables would cost a launch


def _differentiate(ctx: Any, grad: Tensor | None, _: Any) -> tuple[Tensor | None, ...]:
    gradients = [None] * 3 if grad is None else _backward(grad, *ctx.saved_tensors, *ctx.settings)
    return *gradients, None, None


_forward = register("channel_gate", _new_outputs, _fill_outputs, _save, _differentiate, launches=4)
_backward = register("channel_gate_backward", _new_gradients, _fill_gradients, launches=4)
