"""Brings a node and the target that it is judged against to one size."""

import math

from torch import Tensor, nn
from torch.nn import functional as F

from ..kernels.tensors import ceil_div
from ..models import Network


def without_padding(value: Tensor, model: nn.Module | None, node: str, photo: Tensor) -> Tensor:
    """The part of a node's value that covers `photo`, which a network pads on its way in."""
    if not isinstance(model, Network) or (scale := model.layouts[model.names[node]].scale) is None:
        return value
    # In integers, since torch.compile cannot trace arithmetic with a Fraction.
    height, width = (ceil_div(side * scale.numerator, scale.denominator) for side in photo.shape[2:])
    return value if value.shape[2:] == (height, width) else value[:, :, :height, :width]


def resized_like(target: Tensor, image: Tensor) -> Tensor:
    """Averaged down, or repeated up, to the height and width of `image`."""
    if image.ndim != 4 or target.shape[2:] == image.shape[2:]:
        return target
    # Where a side is no multiple of the stride, whole cells stay aligned with the node's pixels and the last is short.
    stride = math.ceil(target.shape[2] / image.shape[2])
    if tuple(math.ceil(side / stride) for side in target.shape[2:]) == image.shape[2:]:
        return F.avg_pool2d(target, stride, ceil_mode=True)
    return F.interpolate(target, image.shape[2:], mode="area")
