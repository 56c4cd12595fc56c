"""A residual that leaves white alone."""

import torch
import torch.nn.functional as F
from torch import Tensor

from .gate import inferring
from .launch import allocate, launch
from .layout import laid_out


def retouch(base: Tensor, correction: Tensor, photo: Tensor, factor: int = 1) -> Tensor:
    """With a `factor`, the correction comes as `pixel_unshuffle` would give it."""
    batch, channels, height, width = correction.shape
    shuffled = (batch, channels // factor**2, height * factor, width * factor)
    if not inferring(base, correction, photo) or channels % factor**2 or not base.shape == shuffled == photo.shape:
        correction = F.pixel_shuffle(correction, factor) if factor > 1 else correction
        return torch.minimum(torch.addcmul(base, correction, 1 - photo), 0.5 + 0.5 * base)
    out = allocate(base, base.shape, planar=True)
    launch("retouch", base, laid_out(base, planar=True), correction, laid_out(photo, planar=True), out)
    return out
