"""A zero-padded convolution with its activation."""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from . import onednn
from .activations import ACTIVATIONS, FUSED, LEAKY_SLOPE
from .bands import in_bands
from .gate import eager_on_cpu
from .launch import allocate, is_planar, launch
from .layout import laid_out
from .merge import merge

FEWEST_PIXELS = 64  # below this, choosing a kernel takes longer than PyTorch's own
# Up to this many values, a dense convolution is over before oneDNN has set it up, and PyTorch's own is used.
MOST_VALUES_FOR_PYTORCH = 20480
# A library's vectors run along the output channels, and ours along the pixels. Ours win up to these sizes.
THIN_OUTPUTS, THIN_GROUP_WEIGHTS, THIN_SIDE = 4, 1024, 7


def reference(x: Tensor, weight: Tensor, bias: Tensor, stride: int, groups: int, activation: str) -> Tensor:
    padding = (weight.shape[2] // 2, weight.shape[3] // 2)
    return ACTIVATIONS[activation](F.conv2d(x, weight, bias, stride, padding, 1, groups))


def convolve(
    x: Tensor,
    weight: Tensor,
    bias: Tensor,
    stride: int = 1,
    groups: int = 1,
    activation: str = "none",
    planar: bool = False,
) -> Tensor:
    """The kernel's sides are odd. On a CPU, a wide dense result is channels_last unless `planar` asks otherwise."""
    if not eager_on_cpu(x, weight, bias) or not _suits_kernels(x, weight, bias, groups):
        return reference(x, weight, bias, stride, groups, activation)
    few_weights = weight.numel() <= THIN_GROUP_WEIGHTS * groups
    # Features that come as planes stay so if they can. A photo's planes say nothing of what the network wants.
    planar = planar or (is_planar(x) and few_weights and (groups > 1 or x.shape[1] > THIN_OUTPUTS))
    if planar and is_planar(x) and few_weights and (stride, groups, activation) == (1, 1, "none"):
        merged = merge([x], [None], weight, bias)  # a 1x1 needs no patches
        if merged is not None:
            return merged
    is_thin = len(weight) <= THIN_OUTPUTS or (planar and few_weights)
    if is_thin and stride == 1 and max(weight.shape[2:]) <= THIN_SIDE and activation in FUSED:
        if torch.is_grad_enabled():
            return _Thin.apply(laid_out(x, planar=True), weight, bias, groups, activation)
        return thin(x, weight, bias, activation)
    if not planar and x.numel() <= MOST_VALUES_FOR_PYTORCH:
        return reference(laid_out(x, planar=False), weight, bias, stride, groups, activation)

    fusable = not torch.is_grad_enabled() and activation in FUSED and onednn.is_enabled()

    def dense(band: Tensor) -> Tensor:
        library = onednn.convolve if fusable else reference
        return library(laid_out(band, planar=False), weight, bias, stride, groups, activation)

    height, width = x.shape[2:]
    if height % stride:
        out = dense(x)
    else:
        widest = max(len(weight) // stride**2, x.shape[1] * is_planar(x)) * height * width
        out = in_bands(dense, [x], widest, math.ceil(weight.shape[2] // 2 / stride), height // stride, planar)
    return laid_out(out, planar=True) if planar else out


def _suits_kernels(x: Tensor, weight: Tensor, bias: Tensor, groups: int) -> bool:
    fits = weight.ndim == 4 and x.shape[1] == weight.shape[1] * groups and bias.shape == weight.shape[:1]
    centred = fits and len(weight) % groups == 0 and weight.shape[2] % 2 == weight.shape[3] % 2 == 1
    return centred and x.shape[2] * x.shape[3] >= FEWEST_PIXELS


def thin(x: Tensor, weight: Tensor, bias: Tensor, activation: str) -> Tensor:
    out = allocate(x, (len(x), len(weight), *x.shape[2:]), planar=True)
    launch("thin_conv_forward", x, x, weight.contiguous(), bias.contiguous(), FUSED.index(activation), LEAKY_SLOPE, out)
    return out


class _Thin(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, weight: Tensor, bias: Tensor, groups: int, activation: str) -> Tensor:
        out = thin(x, weight, bias, activation)
        ctx.groups, ctx.activation = groups, activation
        ctx.save_for_backward(x, weight, bias, None if activation == "none" else out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, weight, bias, out = ctx.saved_tensors
        needed = ctx.needs_input_grad[:3]
        # A second derivative, or vmap over the gradient, needs ops that PyTorch can follow.
        if torch.is_grad_enabled() or not torch._C._has_storage(grad):
            create_graph = torch.is_grad_enabled()
            with torch.enable_grad():
                out = reference(x, weight, bias, 1, ctx.groups, ctx.activation)
            wanted = [tensor for tensor, need in zip((x, weight, bias), needed, strict=True) if need]
            found = iter(torch.autograd.grad(out, wanted, grad, create_graph=create_graph))
            return *(next(found) if need else None for need in needed), None, None
        grad, weight = laid_out(grad, planar=True), weight.contiguous()
        gradients = (
            allocate(x, x.shape, planar=True) if needed[0] else None,
            x.new_empty(weight.shape),
            x.new_empty(len(bias)),
        )
        kind = FUSED.index(ctx.activation)
        launch("thin_conv_backward", x, grad, grad if out is None else out, x, weight, kind, LEAKY_SLOPE, *gradients)
        return *gradients, None, None
