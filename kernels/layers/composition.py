"""A convolution of a convolution's output, taken straight from the first one's input.

Where a map has just been widened from a photo's few channels, the composed filter is the smaller one.
"""

from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from .convolution import THIN_SIDE, reference, thin
from .gate import inferring

FEWEST_PIXELS = 128 * 128  # below this the edges cost more than is saved


class Origin(NamedTuple):
    """Says that a map is a dense convolution of `source`, with stride 1 and no activation."""

    source: Tensor
    weight: Tensor
    bias: Tensor


def note_origin(x: Tensor, origin: Origin) -> None:
    """The caller sees to it that neither `x` nor its source changes while `x` is in use."""
    vars(x)["_lowlight_origin"] = origin


def origin_of(x: Tensor) -> Origin | None:
    return None if torch.compiler.is_compiling() else vars(x).get("_lowlight_origin")


def composed(origin: Origin, x: Tensor, weight: Tensor, bias: Tensor) -> Tensor | None:
    """The dense convolution of `x`, planar; or None where composing does not apply, or pay."""
    if weight.shape[1] != x.shape[1] or weight.shape[2] % 2 == 0 or weight.shape[3] % 2 == 0:
        return None
    rows, columns = (side // 2 for side in weight.shape[2:])
    height, width = (
        first + second - 1 for first, second in zip(origin.weight.shape[2:], weight.shape[2:], strict=True)
    )
    pays = 2 * origin.source.shape[1] * height * width <= weight[0].numel() and x[0, 0].numel() >= FEWEST_PIXELS
    if (
        not pays
        or max(height, width) > THIN_SIDE
        or bias.shape != weight.shape[:1]
        or not inferring(x, weight, bias, *origin)
    ):
        return None
    out = thin(
        origin.source, F.conv_transpose2d(weight, origin.weight), bias + weight.sum((2, 3)) @ origin.bias, "none"
    )
    # Past the edges `x` is zero, not what the first convolution would make there. So the frame is done as written.
    every = slice(None)
    for axis, reach in ((2, rows), (3, columns)):
        for strip, frame in ((slice(2 * reach), slice(reach)), (slice(-2 * reach, None), slice(-reach, None))) * (
            reach > 0
        ):
            before = (every,) * axis
            out[*before, frame] = reference(x[*before, strip], weight, bias, 1, 1, "none")[*before, frame]
    return out
