"""A convolution whose vectors run along the pixels of NCHW maps, forward and backward.

A library's vectors run along the output channels, which a depthwise filter or an RGB output leaves nearly empty.
"""

import torch
from torch import Tensor

from .copying import to_format
from .gradients import ConvFunction, ConvKernels, SavedConv
from .native import FUSED_ACTIVATIONS, NCHW, empty, launch

MAX_KERNEL_SIDE = 7


def direct_conv(x: Tensor, weight: Tensor, bias: Tensor, activation: str = "none", slope: float = 0.0) -> Tensor:
    """With stride 1 and zero padding, and as many groups as the shapes imply."""
    if torch.is_grad_enabled():
        return ConvFunction.apply(to_format(x, NCHW), weight, bias, activation, slope, _KERNELS)
    out, kind = empty(x, (len(x), len(weight), *x.shape[2:])), FUSED_ACTIVATIONS.index(activation)
    launch("direct_conv_forward", x, weight.contiguous(), bias.contiguous(), kind, slope, out)
    return out


def direct_gradients(saved: SavedConv, grad: Tensor) -> tuple[Tensor | None, ...]:
    x, weight, grad = saved.x, saved.weight.contiguous(), to_format(grad, NCHW)
    gradients = empty(x, x.shape) if saved.needs_x else None, x.new_empty(weight.shape), x.new_empty(len(weight))
    out, kind = grad if saved.out is None else saved.out, FUSED_ACTIVATIONS.index(saved.activation)
    launch("direct_conv_backward", grad, out, x, weight, kind, saved.slope, *gradients)
    return gradients


_KERNELS = ConvKernels(direct_conv, direct_gradients)
