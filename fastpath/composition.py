"""A convolution of a convolution's output, taken straight from the first one's input.

Where a map has just been widened from a photo's few channels, the composed filter is the smaller one.
"""

import torch.nn.functional as F
from torch import Tensor

from .convolution import FastConv
from .direct_conv import MAX_KERNEL_SIDE, direct_conv
from .native import is_cpu_inference
from .nhwc_conv import gemm_conv

MIN_PIXELS = 128 * 128  # below this the edges cost more than is saved


def composed(first: FastConv, second: FastConv, source: Tensor, x: Tensor) -> Tensor:
    """`second(x)`, where `x` is `first(source)` and both convolutions are linear."""
    weight, bias = second.weight, second.bias
    height, width = (one + other - 1 for one, other in zip(first.weight.shape[2:], weight.shape[2:], strict=True))
    pays = 2 * source.shape[1] * height * width <= weight[0].numel() and x[0, 0].numel() >= MIN_PIXELS
    fits = weight.shape[1] == x.shape[1] and bias.shape == weight.shape[:1] and max(height, width) <= MAX_KERNEL_SIDE
    if not (pays and fits and is_cpu_inference(x, source, weight, bias, first.weight, first.bias)):
        return second(x)
    out = direct_conv(source, F.conv_transpose2d(weight, first.weight), bias + weight.sum((2, 3)) @ first.bias)
    # Past the edges `x` is zero, not what the first convolution would make there. So the frame is done as written.
    for axis in (2, 3):
        if reach := weight.shape[axis] // 2:
            before = (slice(None),) * axis
            for strip, frame in (slice(2 * reach), slice(reach)), (slice(-2 * reach, None), slice(-reach, None)):
                out[*before, frame] = gemm_conv(x[*before, strip], weight, bias)[*before, frame]
    return out
