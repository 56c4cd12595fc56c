"""EAANet's MFAB as one function of autograd, on channels_last maps.

Each gradient that a map gets from a second reader is added by the kernel that computes it, and the branches write
straight into the halves of the output. On small patches it also saves most of the time spent in Python.
"""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..blocks.channel_conv import channel_conv
from ..blocks.statistics import Summary
from ..kernels import plane_statistics
from ..kernels.plane_statistics import reference
from .concat_conv import input_gradient, run_concat_conv
from .copying import to_format
from .dense_conv import winograd_gradients
from .direct_conv import direct_conv, direct_gradients
from .gradients import SavedConv, by_autograd, conv_gradients, needs_autograd
from .native import NHWC, empty, launch
from .nhwc_conv import winograd_conv

Pair = tuple[Tensor, Tensor]  # a convolution's weight and bias


def _pairs(tensors: Sequence[Tensor]) -> list[Pair]:
    return list(zip(tensors[::2], tensors[1::2], strict=True))


def _channel_gate(kernel: Tensor, mean: Tensor, var: Tensor) -> Tensor:
    return torch.sigmoid(channel_conv(mean + Summary(mean, var, mean).std, kernel).squeeze(0))


def _formula(slope: float, x: Tensor, kernel: Tensor, *tensors: Tensor) -> Tensor:
    to_plain, to_deep, reduce, spatial, merge, plain, *layers = _pairs(tensors)
    maps = [F.conv2d(x, *to_deep)]
    for layer in layers:
        maps.append(F.leaky_relu(F.conv2d(maps[-1], *layer, padding=1), slope))
    z = F.conv2d(torch.cat(maps[1:], 1), *reduce)
    pooled = torch.cat([z.mean(1, keepdim=True), z.amax(1, keepdim=True)], 1)
    gates = _channel_gate(kernel, *reference.plane_statistics(z)[:2]), F.conv2d(pooled, *spatial, 1, "same").sigmoid()
    left = F.leaky_relu(F.conv2d(F.conv2d(x, *to_plain), *plain, padding=1), slope)
    return x + torch.cat([left, F.conv2d(torch.cat([z * gate for gate in gates], 1), *merge)], 1)


def _conv1x1(parts: Sequence[Tensor], weight: Tensor, bias: Tensor) -> Tensor:
    out = empty(parts[0], (len(parts[0]), len(weight), *parts[0].shape[2:]), NHWC)
    return run_concat_conv(parts, [None] * len(parts), None, weight, bias, None, out)


class MFABFunction(torch.autograd.Function):
    """`kernel` is the channel attention's, and `slope` that of the leaky ReLUs after the 3x3 convolutions.

    `tensors` are the weight and bias of: the 1x1 of each branch, the IAB's 1x1, the spatial attention, the attention's
    1x1, the plain branch's 3x3, and the IAB's 3x3s.
    """

    @staticmethod
    def forward(ctx: Any, slope: float, x: Tensor, kernel: Tensor, *tensors: Tensor) -> Tensor:
        to_plain, to_deep, reduce, spatial, merge, plain, *layers = _pairs(tensors)
        out = empty(x, x.shape, NHWC)
        (x_left, x_right), (out_left, out_right) = x.chunk(2, 1), out.chunk(2, 1)

        entry = _conv1x1([x], *to_plain)
        filtered = winograd_conv(entry, *plain, "leaky_relu", slope)
        launch("copy_add", [filtered], [x_left], [out_left])

        maps = [_conv1x1([x], *to_deep)]
        for layer in layers:
            maps.append(winograd_conv(maps[-1], *layer, "leaky_relu", slope))
        z = _conv1x1(maps[1:], *reduce)
        (mean, var, _), pooled = plane_statistics(z), empty(z, (len(z), 2, *z.shape[2:]))
        launch("channel_pool", z, pooled)
        by_pixel = direct_conv(pooled, *spatial, "sigmoid")
        swapped = merge[0].roll(z.shape[1], 1)  # the kernel gates its first part
        factors = None, _channel_gate(kernel, mean, var)
        run_concat_conv([z, z], factors, by_pixel, swapped, merge[1], x_right, out_right)

        ctx.slope, ctx.inputs = slope, 2 + len(tensors)
        ctx.save_for_backward(x, kernel, *tensors, entry, filtered, z, mean, var, pooled, by_pixel, swapped, *maps)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        saved, slope = ctx.saved_tensors, ctx.slope
        x, kernel, *tensors = inputs = saved[: ctx.inputs]
        if needs_autograd(grad):
            return None, *by_autograd(lambda *given: _formula(slope, *given), inputs, grad)
        to_plain, to_deep, reduce, spatial, _, plain, *layers = (weight for weight, _ in _pairs(tensors))
        entry, filtered, z, mean, var, pooled, by_pixel, swapped, *maps = saved[ctx.inputs :]
        grad, of_entries, half = to_format(grad, NHWC), empty(x, x.shape, NHWC), z.shape[1]
        (grad_left, grad_right), (of_left_entry, of_right_entry) = grad.chunk(2, 1), of_entries.chunk(2, 1)

        def through_3x3(x: Tensor, weight: Tensor, out: Tensor, grad: Tensor, to: Tensor | None) -> Sequence[Any]:
            conv = SavedConv(x, weight, out, "leaky_relu", slope, needs_x=True, needs_weights=True)
            return winograd_gradients(conv, grad, to)

        attention = kernel, spatial, swapped, z, mean, var, pooled, by_pixel
        of_z, of_kernel, *of_attention = _attention_gradients(grad_right, *attention)
        of_reduce = conv_gradients(maps[1:], reduce, of_z)
        of_map: Tensor | None = None
        of_layers: list[Tensor] = []
        for index, columns in reversed(list(enumerate(reduce.flatten(1)[None].split(half, 2)))):
            of_map = input_gradient(z, [of_z], columns, addend=of_map)
            to = None if index else of_right_entry
            of_map, *of_layer = through_3x3(maps[index], layers[index], maps[index + 1], of_map, to)
            of_layers = of_layer + of_layers
        _, *of_plain = through_3x3(entry, plain, filtered, grad_left, of_left_entry)

        both = torch.cat([to_plain, to_deep])
        found = conv_gradients([x], both, of_entries)
        weights, biases = found.weights.sum(0).chunk(2), found.bias.chunk(2)
        of_x = input_gradient(x, [of_entries], both.flatten(1)[None], addend=grad) if ctx.needs_input_grad[1] else None
        of_1x1s = weights[0], biases[0], weights[1], biases[1], of_reduce.weights.sum(0), of_reduce.bias
        return None, of_x, of_kernel, *of_1x1s, *of_attention, *of_plain, *of_layers


def _attention_gradients(grad: Tensor, kernel: Tensor, spatial: Tensor, swapped: Tensor, *maps: Tensor) -> list[Any]:
    """Those of the dual attention's input, of `kernel`, and of the weight and bias of its two convolutions."""
    z, mean, var, pooled, by_pixel = maps
    found = conv_gradients([z, z], swapped, grad, gate=by_pixel)
    assert found.gate is not None
    conv = SavedConv(pooled, spatial, by_pixel, "sigmoid", 0.0, needs_x=True, needs_weights=True)
    of_pooled, *of_spatial = direct_gradients(conv, found.gate)

    # The channel gate scales the columns of the weight, in its own image.
    leaves = [tensor.detach().requires_grad_() for tensor in (kernel, mean, var)]
    with torch.enable_grad():
        by_channel = _channel_gate(*leaves)
    (pixel_weight, channel_weight), (of_pixel_weight, of_scaled) = swapped.chunk(2, 1), found.weights.chunk(2, 2)
    of_kernel, of_mean, of_var = torch.autograd.grad(by_channel, leaves, (of_scaled * channel_weight).sum(1))
    scale = by_channel.detach().unsqueeze(1)
    of_merge = torch.cat([of_scaled * scale, of_pixel_weight], 2).sum(0)

    pixels, of_statistics = z.shape[2] * z.shape[3], empty(z, z.shape, NHWC)
    moments = [table.contiguous() for table in (mean, of_mean / pixels, of_var * (2 / pixels))]
    launch("channel_pool_backward", of_pooled, pooled, z, moments, of_statistics)
    weights = torch.cat([pixel_weight.expand(len(z), -1, -1, -1, -1), channel_weight * scale], 1).flatten(2)
    of_z = input_gradient(z, [grad, grad], weights, by_pixel, of_statistics)
    return [of_z, of_kernel, *of_spatial, of_merge, found.bias]
