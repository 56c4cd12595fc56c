"""The per-pixel part of the tone block as one kernel. Its reference is `blocks.tone.expose`."""

import torch
from einops import rearrange
from torch import Tensor

from .gate import inferring
from .launch import allocate, launch


def expose_in_one_pass(
    image: Tensor,
    lift: Tensor,
    gain: Tensor,
    latitude: Tensor,
    knee: Tensor,
    saturation: Tensor,
    curve: Tensor,
    local: Tensor | None,
) -> Tensor | None:
    """None where the kernel does not apply."""
    tables = (lift, gain, latitude, knee, saturation, curve)
    if not inferring(image, *tables, local):
        return None
    batch, channels, *size = image.shape
    shapes = [(batch, count, 1, 1) for count in (channels, channels, 1, 1, 1, curve.shape[1] // channels * channels)]
    if [table.shape for table in tables] != shapes or (local is not None and local.shape != (batch, 1, *size)):
        return None
    settings = torch.cat([*(table.expand_as(gain) for table in tables[:-1]), curve], 1)
    out = allocate(image, image.shape, planar=True)
    launch("tone", image, image, local, rearrange(settings, "n (k c) 1 1 -> n k c 1", c=channels), out)
    return out
