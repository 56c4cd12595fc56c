"""What the hand-written backward passes share."""

import math
from collections.abc import Callable, Sequence
from typing import Any, NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..blocks.activation import activate
from ..common.torch_internals import has_storage
from .copying import to_format
from .native import FUSED_ACTIVATIONS, NHWC, empty, launch

MIN_PIXELS = 8192  # of a batch. With fewer, a backward pass in Python costs more than its kernels save.
MAX_WEIGHTS = 64 * 64 * 9  # each image has sums of this size


def pays_to_train(x: Tensor, weight: Tensor | None = None) -> bool:
    return x.numel() >= MIN_PIXELS * x.shape[1] and (weight is None or weight.numel() <= MAX_WEIGHTS)


def needs_autograd(*grads: Tensor) -> bool:
    """A second derivative, or vmap over the gradient, needs ops that PyTorch can follow."""
    return torch.is_grad_enabled() or not all(map(has_storage, grads))


def by_autograd(formula: Callable[..., Any], inputs: Sequence[Any], grads: Any) -> list[Tensor | None]:
    """The gradients of `formula(*inputs)`, with None for an input that needs none."""
    create_graph = torch.is_grad_enabled()
    with torch.enable_grad():
        # Views, since one input may have been computed from another.
        views = {index: x.view_as(x) for index, x in enumerate(inputs) if x is not None and x.requires_grad}
        output = formula(*(views.get(index, x) for index, x in enumerate(inputs)))
    found = dict(
        zip(views, torch.autograd.grad(output, [*views.values()], grads, create_graph=create_graph), strict=True)
    )
    return [found.get(index) for index in range(len(inputs))]


class SavedConv(NamedTuple):
    """What a convolution's backward pass is given."""

    x: Tensor
    weight: Tensor
    out: Tensor | None  # if there is an activation
    activation: str
    slope: float
    needs_x: bool
    needs_weights: bool


class ConvKernels(NamedTuple):
    forward: Callable[[Tensor, Tensor, Tensor, str, float], Tensor]  # (x, weight, bias, activation, slope)
    backward: Callable[[SavedConv, Tensor], Sequence[Tensor | None]]  # the gradients of x, the weight and the bias


class ConvFunction(torch.autograd.Function):
    """A convolution with stride 1 and zero padding, and its activation, on the given kernels."""

    @staticmethod
    def forward(
        ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, activation: str, slope: float, kernels: ConvKernels
    ) -> Tensor:
        out = kernels.forward(x, weight, bias, activation, slope)
        ctx.activation, ctx.slope, ctx.kernels = activation, slope, kernels
        ctx.save_for_backward(x, weight, bias, None if activation == "none" else out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, out = ctx.saved_tensors

        def formula(x: Tensor, weight: Tensor, bias: Tensor) -> Tensor:
            inner = F.conv2d(x, weight, bias, padding="same", groups=x.shape[1] // weight.shape[1])
            return activate(inner, ctx.activation, ctx.slope)

        if needs_autograd(grad):
            return *by_autograd(formula, (x, weight, bias), grad), None, None, None
        needs_x, needs_weights = ctx.needs_input_grad[0], any(ctx.needs_input_grad[1:3])
        saved = SavedConv(x, weight, out, ctx.activation, ctx.slope, needs_x, needs_weights)
        return *ctx.kernels.backward(saved, grad), None, None, None


class ConvGradients(NamedTuple):
    weights: Tensor  # (N, outputs, inputs, height, width): each image's share
    bias: Tensor
    inner: Tensor  # of the convolution's output, before its activation
    gate: Tensor | None


def conv_gradients(
    parts: Sequence[Tensor],
    weight: Tensor,
    grad: Tensor,
    out: Tensor | None = None,
    activation: str = "none",
    slope: float = 0.0,
    gate: Tensor | None = None,
) -> ConvGradients:
    """For `out = activation(conv(cat(parts)))` with stride 1. In a 1x1, `gate` may multiply the first part."""
    (outputs, inputs, height, width), grad = weight.shape, to_format(grad, NHWC)
    padded, bands = outputs + -outputs % 16, math.ceil(torch.get_num_threads() / len(grad))
    weight_sums = grad.new_empty(len(grad) * bands, height, inputs, width * padded)
    bias_sums = grad.new_empty(len(grad) * bands, padded, 1, 1)
    out, inner = (None, None) if activation == "none" else (out, empty(grad, grad.shape, NHWC))
    gated_weight = gate_grad = None
    if gate is not None:
        gated_weight, gate_grad = weight.new_zeros(parts[0].shape[1], padded), empty(gate, gate.shape)
        gated_weight[:, :outputs] = weight[:, : len(gated_weight), 0, 0].T
    parts, kind = [to_format(part, NHWC) for part in parts], FUSED_ACTIVATIONS.index(activation)
    launch(
        "weight_gradient", parts, grad, out, kind, slope, inner, gate, gated_weight, gate_grad, weight_sums, bias_sums
    )
    weights = weight_sums.view(len(grad), bands, height, inputs, width, padded)[..., :outputs].sum(1).flip(3)
    bias = bias_sums.sum((0, 2, 3))[:outputs]
    return ConvGradients(weights.permute(0, 4, 2, 1, 3), bias, grad if inner is None else inner, gate_grad)
