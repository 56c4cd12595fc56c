"""A dense convolution with stride 1 and its activation, on channels_last maps, for training."""

import torch
from torch import Tensor

from ..common.torch_internals import onednn_convolve
from . import onednn
from .copying import to_format
from .gradients import ConvFunction, ConvKernels, SavedConv, conv_gradients, pays_to_train
from .native import FUSED_ACTIVATIONS, NHWC, empty, launch
from .nhwc_conv import suits_winograd, winograd_conv

MAX_WINOGRAD_WEIGHTS = 128 * 128 * 9  # that are trained: each thread has sums of four times this size


def dense_conv(x: Tensor, weight: Tensor, bias: Tensor, activation: str, slope: float) -> Tensor | None:
    """None where PyTorch's own is as fast."""
    is_trained = weight.requires_grad or bias.requires_grad
    if suits_winograd(x, weight) and not (is_trained and weight.numel() > MAX_WINOGRAD_WEIGHTS):
        kernels = _WINOGRAD
    elif pays_to_train(x, weight) and onednn.is_enabled():
        kernels = _ONEDNN
    else:
        return None
    return ConvFunction.apply(to_format(x, NHWC), weight, bias, activation, slope, kernels)


def winograd_gradients(saved: SavedConv, grad: Tensor, grad_x: Tensor | None = None) -> tuple[Tensor | None, ...]:
    """Those of x, the weight and the bias. The first is written into `grad_x` if that is given."""
    x, weight, out, activation, slope = saved[:5]
    grad, grad_weight, grad_bias = to_format(grad, NHWC), None, None
    if saved.needs_weights:
        inner = grad if out is None else empty(grad, grad.shape, NHWC)
        grad_weight, grad_bias = torch.empty_like(weight), grad.new_empty(len(weight))
        kind = FUSED_ACTIVATIONS.index(activation)
        launch("winograd_weight_gradient", x, grad, out, kind, slope, inner, grad_weight, grad_bias)
    else:
        inner = grad if out is None else _before_activation(grad, out, activation, slope)
    grad_x = winograd_conv(inner, weight.transpose(0, 1), flipped=True, out=grad_x) if saved.needs_x else None
    return grad_x, grad_weight, grad_bias


def _before_activation(grad: Tensor, out: Tensor, activation: str, slope: float) -> Tensor:
    aten = torch.ops.aten
    if activation == "relu":
        return aten.threshold_backward(grad, out, 0)
    if activation == "leaky_relu":
        return aten.leaky_relu_backward(grad, out, slope, True)
    return aten.sigmoid_backward(grad, out) if activation == "sigmoid" else aten.tanh_backward(grad, out)


def _onednn_forward(x: Tensor, weight: Tensor, bias: Tensor, activation: str, slope: float) -> Tensor:
    return onednn_convolve(x.contiguous(memory_format=NHWC), weight, bias.contiguous(), 1, 1, activation, slope)


def _onednn_backward(saved: SavedConv, grad: Tensor) -> tuple[Tensor | None, ...]:
    found, grad_x = conv_gradients([saved.x], saved.weight, grad, saved.out, saved.activation, saved.slope), None
    if saved.needs_x:
        inner, flipped = found.inner.contiguous(memory_format=NHWC), saved.weight.flip(2, 3).transpose(0, 1)
        grad_x = onednn_convolve(inner, flipped.contiguous(memory_format=NHWC), None, 1, 1, "none", 0.0)
    return grad_x, found.weights.sum(0), found.bias


_WINOGRAD, _ONEDNN = ConvKernels(winograd_conv, winograd_gradients), ConvKernels(_onednn_forward, _onednn_backward)
