"""The stand-in for `Conv`, which chooses a kernel and a memory format."""

import math
from collections.abc import Callable, Sequence
from functools import cached_property
from typing import TypeGuard

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..blocks import Conv
from ..blocks.activation import activate
from ..kernels.tensors import memory_format
from . import onednn
from .bands import in_bands
from .concat_conv import concat_conv1x1
from .copying import concat, concat_shape, to_format
from .dense_conv import dense_conv
from .dense_layer import DenseLayer
from .direct_conv import MAX_KERNEL_SIDE, direct_conv
from .native import FUSED_ACTIVATIONS, NCHW, NHWC, are_plain_float32, is_cpu_inference, is_eager_cpu

MIN_PIXELS = 64  # below this, choosing a kernel takes longer than PyTorch's own
MIN_NCHW_PIXELS = 64 * 64  # a smaller map is as quick to turn round as to keep NCHW
# Up to this many values, a dense convolution is over before oneDNN has set it up, and PyTorch's own is used.
MAX_VALUES_FOR_PYTORCH = 20480
# Up to these sizes `direct_conv` beats the library.
MAX_DIRECT_OUTPUTS, MAX_DIRECT_GROUP_WEIGHTS = 4, 1024


class FastConv(Conv):
    """Has an odd kernel and zero padding. A wide dense result is channels_last, unless `writes_nchw`."""

    merged: Callable[[], tuple[Tensor, Tensor | None]]  # makes `own`, if the rewrite has not given it
    terms: Sequence[Conv] = ()  # the convolutions whose kernels add up to its own, if that is all there is to it
    prepared: tuple[Tensor, Tensor | None] | None = None  # by `prepare_weights`
    writes_nchw = False
    output_may_change = False  # in place, which a leaky ReLU's backward pass must then allow

    @cached_property
    def own(self) -> tuple[Tensor, Tensor | None]:
        return self.prepared if self.prepared and self.prepared[0].dtype == torch.float32 else self.merged()

    @cached_property
    def weight(self) -> Tensor:  # type: ignore[override]
        return self.own[0]

    @cached_property
    def bias(self) -> Tensor:  # type: ignore[override]
        return self.weight.new_zeros(len(self.weight)) if self.own[1] is None else self.own[1]

    @cached_property
    def dense(self) -> DenseLayer | None:
        """None if it has several groups, or weights that the kernels cannot read."""
        pairs = [(term.weight, term.bias) for term in self.terms] or [self.own]
        weights, biases = [weight for weight, _ in pairs], [bias for _, bias in pairs if bias is not None]
        shape = tuple(map(max, zip(*(weight.shape for weight in weights), strict=True)))
        fits = all(w.shape[:2] == shape[:2] for w in weights) and all(bias.shape == shape[:1] for bias in biases)
        if not (self.groups == 1 and fits and are_plain_float32(*weights, *biases)):
            return None
        return DenseLayer(weights, biases, shape, self.stride[0], self.activation, self.slope)

    def prepare_for_inference(self) -> None:
        """Work out, for many calls, what does not depend on the values of the weights."""
        if self.terms:
            vars(self)["dense"] = self.dense

    def dense_for(self, x: Tensor, channels: int) -> DenseLayer | None:
        """The layer to infer with on maps like `x`, unless the result is better off NCHW."""
        dense = self.dense
        if dense is None or dense.shape[1] != channels:
            return None
        if x.shape[2] * x.shape[3] < MIN_PIXELS:
            return dense
        if self.writes_nchw or (dense.shape[0] <= MAX_DIRECT_OUTPUTS and dense.stride == 1):
            return None
        few_weights = channels > MAX_DIRECT_OUTPUTS and math.prod(dense.shape) <= MAX_DIRECT_GROUP_WEIGHTS
        return None if few_weights and x.stride(1) != 1 and x.shape[2] * x.shape[3] >= MIN_NCHW_PIXELS else dense

    def forward(self, x: Tensor) -> Tensor:
        if is_cpu_inference(x) and (dense := self.dense_for(x, x.shape[1])):
            return dense([x])
        if x.shape[-2] * x.shape[-1] < MIN_PIXELS or not is_eager_cpu(x) or not self._suits_kernels(x):
            return activate(self._by_pytorch(x), self.activation, self.slope)
        weight, bias = self.weight, self.bias
        is_fusable = self.activation != "leaky_relu" or (self.slope >= 0 and not self.output_may_change)
        if self.activation in FUSED_ACTIVATIONS and is_fusable:
            return self._convolve(x, weight, bias, self.activation, float(self.slope))
        out = self._convolve(x, weight, bias, "none", 0.0)
        if self.activation == "gelu" and memory_format(out) == NHWC:  # PyTorch's quick GELU takes contiguous input
            return F.gelu(out.permute(0, 2, 3, 1)).permute(0, 3, 1, 2)
        return activate(out, self.activation, self.slope)

    __call__ = forward  # a stand-in has no hooks to run

    def _by_pytorch(self, x: Tensor) -> Tensor:
        weight, bias = self.prepared if self.prepared and self.prepared[0].dtype == autocast_dtype(x) else self.own
        if x.shape[2:] == weight.shape[2:] == (1, 1) and self.groups == 1 and is_eager_cpu(x):  # which is faster
            return F.linear(x.flatten(1), weight.flatten(1), bias).view(x.shape[0], -1, 1, 1)
        return F.conv2d(x, weight, bias, self.stride, self.padding, 1, self.groups)

    def _suits_kernels(self, x: Tensor) -> bool:
        weight, bias, groups = self.weight, self.bias, self.groups
        outputs, inputs = weight.shape[:2]
        fits = x.shape[1] == inputs * groups and bias.shape == (outputs,) and outputs % groups == 0
        return fits and are_plain_float32(weight, bias)

    def _convolve(self, x: Tensor, weight: Tensor, bias: Tensor, activation: str, slope: float) -> Tensor:
        stride, groups, reads_nchw = self.stride[0], self.groups, memory_format(x) == NCHW
        few_weights = weight.numel() <= MAX_DIRECT_GROUP_WEIGHTS * groups
        # NCHW features stay so if they can. That a photo is NCHW says nothing of what the network wants.
        nchw = self.writes_nchw or (reads_nchw and few_weights and (groups > 1 or x.shape[1] > MAX_DIRECT_OUTPUTS))
        if nchw and reads_nchw and few_weights and (stride, groups, activation) == (1, 1, "none"):
            out = concat_conv1x1([x], [None], weight, bias)
            if out is not None:
                return out
        direct = weight.shape[0] <= MAX_DIRECT_OUTPUTS or (nchw and few_weights)
        if direct and stride == 1 and max(weight.shape[2:]) <= MAX_KERNEL_SIDE:
            return direct_conv(x, weight, bias, activation, slope)
        tiny = not nchw and x.numel() <= MAX_VALUES_FOR_PYTORCH
        if torch.is_grad_enabled() and not nchw and stride == groups == 1:
            x = to_format(x, NHWC)
            if activation == "none" and (out := concat_conv1x1([x], [None], weight, bias)) is not None:
                return out
            if (out := dense_conv(x, weight, bias, activation, slope)) is not None:
                return out

        def dense(band: Tensor) -> Tensor:
            if not torch.is_grad_enabled() and self.dense:
                return self.dense._replace(activation=activation, slope=slope)([band])
            band = to_format(band, NHWC)
            if tiny or torch.is_grad_enabled() or not onednn.is_enabled():
                return activate(F.conv2d(band, weight, bias, stride, self.padding, 1, groups), activation, slope)
            return onednn.convolve(band, weight, bias, stride, groups, activation, slope)

        height, width = x.shape[2:]
        if height % stride:
            out = dense(x)
        else:
            widest = max(weight.shape[0] // stride**2, x.shape[1] if reads_nchw else 0) * height * width
            margin = math.ceil(weight.shape[2] // 2 / stride)
            out = in_bands(dense, [x], widest, margin, height // stride, NCHW if nchw else NHWC)
        return to_format(out, NCHW) if nchw else out


def autocast_dtype(x: Tensor) -> torch.dtype | None:
    kind = x.device.type
    return torch.get_autocast_dtype(kind) if kind in ("cpu", "cuda") and torch.is_autocast_enabled(kind) else None


def is_linear(module: nn.Module) -> TypeGuard[FastConv]:
    """Whether it is a dense convolution whose weight and bias say all that it does."""
    return type(module) is FastConv and (module.stride, module.groups, module.activation) == ((1, 1), 1, "none")


def write_nchw(module: nn.Module | None) -> None:
    if type(module) is FastConv:
        vars(module)["writes_nchw"] = True


def conv_of_concat(
    conv: nn.Module,
    parts: Sequence[Tensor],
    factors: Sequence[Tensor | None] = (),
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`residual + conv(cat(part * factor))`, in `out` if that is given, and in a single pass if it can be."""
    if type(conv) is FastConv and not factors and residual is out is None and is_cpu_inference(*parts):
        shape = concat_shape(parts)
        if shape and (dense := conv.dense_for(parts[0], shape[1])) and not (conv.reach == 0 and is_linear(conv)):
            return dense(parts)
    factors = factors or [None] * len(parts)
    if is_linear(conv) and are_plain_float32(parts[0]):
        fused = concat_conv1x1(parts, factors, conv.weight, conv.bias, residual, out)
        if fused is not None:
            return fused
    scaled = [part if by is None else part * by.to(part.dtype) for part, by in zip(parts, factors, strict=True)]
    output = conv(concat(scaled))
    output = output if residual is None else residual + output
    return output if out is None else out.copy_(output)
