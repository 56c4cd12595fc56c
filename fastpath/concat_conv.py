"""Scaling maps, concatenating them, a 1x1 convolution and a residual, in one pass."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from .copying import concat_shape, to_format
from .gradients import by_autograd, conv_gradients, needs_autograd, pays_to_train
from .native import NCHW, NHWC, common_format, empty, is_eager_cpu, launch

Factors = Sequence[Tensor | None]


def concat_conv1x1(
    parts: Sequence[Tensor],
    factors: Factors,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor | None:
    """`residual + conv1x1(cat(part * factor))`, or None where the kernel does not apply.

    It takes factors for each channel, and one that is a one-channel map: a gate.
    """
    if torch.is_grad_enabled() and not _trains(parts, weight, residual, out):
        return None
    shape = concat_shape(parts) if is_eager_cpu(*parts, *factors, weight, bias, residual, out) else None
    if shape is None or weight.shape[1:] != (shape[1], 1, 1) or bias.shape != weight.shape[:1]:
        return None
    batch, _, *size = shape
    shape, parts, factors, gate = (batch, len(weight), *size), list(parts), list(factors), None
    for index, (part, factor) in enumerate(zip(parts, factors, strict=True)):
        if factor is None or factor.shape == (*part.shape[:2], 1, 1):
            continue
        if gate is not None or factor.shape != (batch, 1, *size):
            return None
        gate, gated = factor.contiguous(), index
    if gate is not None:  # the kernel gates its first part
        weight = weight.roll(-sum(part.shape[1] for part in parts[:gated]), 1)
        parts, factors = parts[gated:] + parts[:gated], [None, *factors[gated + 1 :], *factors[:gated]]
    if any(tensor is not None and tensor.shape != shape for tensor in (residual, out)):
        return None

    if torch.is_grad_enabled():
        return _ConcatConv.apply(weight, bias, gate, *parts, *factors)
    out = empty(parts[0], shape, common_format(parts)) if out is None else out
    if 1 not in (out.stride(3), out.stride(1)):
        return None
    return run_concat_conv(parts, factors, gate, weight, bias, residual, out)


def _trains(parts: Sequence[Tensor], weight: Tensor, residual: Tensor | None, out: Tensor | None) -> bool:
    return out is None and residual is None and pays_to_train(parts[0], weight) and common_format(parts) == NHWC


def run_concat_conv(
    parts: Sequence[Tensor],
    factors: Factors,
    gate: Tensor | None,
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None,
    out: Tensor,
) -> Tensor:
    """The kernel itself, with no checks and no autograd. `gate` multiplies the first part."""
    layout = NCHW if out.stride(3) == 1 else NHWC
    parts = [to_format(part, layout) for part in parts]
    residual = None if residual is None else to_format(residual, layout)
    weight, bias = weight.contiguous(), bias.contiguous()
    launch("concat_conv1x1", parts, factors, gate, weight, bias, residual, layout == NCHW, out)
    return out


def input_gradient(
    x: Tensor, grads: Sequence[Tensor], weight: Tensor, gate: Tensor | None = None, addend: Tensor | None = None
) -> Tensor:
    """Of 1x1 convolutions that all read `x`. `weight` is theirs, stacked: (images or 1, all outputs, inputs)."""
    transposed, out = weight.permute(2, 1, 0).unsqueeze(3), empty(x, x.shape, NHWC)
    return run_concat_conv(grads, [None] * len(grads), gate, transposed, x.new_zeros(x.shape[1]), addend, out)


def _formula(weight: Tensor, bias: Tensor, gate: Tensor | None, *both: Any) -> Tensor:
    parts, factors = both[: len(both) // 2], both[len(both) // 2 :]
    pairs = zip(parts, factors if gate is None else (gate, *factors[1:]), strict=True)
    return F.conv2d(torch.cat([part if factor is None else part * factor for part, factor in pairs], 1), weight, bias)


class _ConcatConv(torch.autograd.Function):
    """`both` is the parts and then their factors."""

    @staticmethod
    def forward(ctx: Any, weight: Tensor, bias: Tensor, gate: Tensor | None, *both: Any) -> Tensor:
        parts, factors = both[: len(both) // 2], both[len(both) // 2 :]
        ctx.save_for_backward(weight, bias, gate, *both)
        ctx.first_use = [next(index for index, other in enumerate(parts) if other is part) for part in parts]
        out = empty(parts[0], (len(parts[0]), len(weight), *parts[0].shape[2:]), NHWC)
        return run_concat_conv(parts, factors, gate, weight, bias, None, out)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        weight, _, gate, *both = saved = ctx.saved_tensors
        if needs_autograd(grad):
            return tuple(by_autograd(_formula, saved, grad))
        parts, factors = both[: len(both) // 2], both[len(both) // 2 :]
        found, widths = conv_gradients(parts, weight, grad, gate=gate), [part.shape[1] for part in parts]
        # A factor for each channel scales a column of the weight, in its own image.
        scales = [
            grad.new_ones(len(grad), n, 1, 1) if by is None else by for n, by in zip(widths, factors, strict=True)
        ]
        scale = torch.cat(scales, 1).unsqueeze(1)
        of_factors = (found.weights * weight).sum(1).split(widths, 1)
        scaled = (weight * scale).flatten(2).split(widths, 2)

        of_parts: list[Tensor | None] = [None] * len(parts)
        for index in set(ctx.first_use):  # a map that is several parts gets its gradient in one pass
            uses = [scaled[use] for use, first in enumerate(ctx.first_use) if first == index]
            if ctx.needs_input_grad[3 + index]:
                grads, its_gate = [found.inner] * len(uses), gate if index == 0 else None
                of_parts[index] = input_gradient(parts[index], grads, torch.cat(uses, 1), its_gate)
        given = (None if factor is None else of_factor for factor, of_factor in zip(factors, of_factors, strict=True))
        return (found.weights * scale).sum(0), found.bias, found.gate, *of_parts, *given
