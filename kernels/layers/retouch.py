"""A residual that leaves white alone."""

import torch
from torch import Tensor

from .gate import inferring
from .launch import allocate, launch
from .layout import laid_out


def retouch(base: Tensor, correction: Tensor, photo: Tensor) -> Tensor:
    if not inferring(base, correction, photo) or not base.shape == correction.shape == photo.shape:
        return torch.minimum(torch.addcmul(base, correction, 1 - photo), 0.5 + 0.5 * base)
    out = allocate(base, base.shape, planar=True)
    launch("retouch", base, *(laid_out(x, planar=True) for x in (base, correction, photo)), out)
    return out
