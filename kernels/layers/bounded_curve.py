"""The luminance curve on maps that are not yet in [-1, 1]."""

import torch
from torch import Tensor

from ..curve.op import iterative_curve
from .gate import inferring
from .launch import allocate, launch
from .layout import joined_shape


def bounded_curve(image: Tensor, maps: Tensor) -> Tensor:
    """`iterative_curve(image, tanh(maps))`. The maps may be 1x1."""
    if not inferring(image, maps) or not joined_shape([image, maps]) or maps.shape[1] % image.shape[1]:
        return iterative_curve(image, torch.tanh(maps).expand(-1, -1, *image.shape[2:]))
    out = allocate(image, image.shape, planar=True)
    launch("bounded_curve", image, image, maps, out)
    return out
