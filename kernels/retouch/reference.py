"""Retouching in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tensors import widened


def retouch(base: Tensor, correction: Tensor, photo: Tensor, factor: int, falloff: int) -> Tensor:
    base, correction, dark = widened(base), widened(correction), 1 - widened(photo)
    channels, gate = base.shape[1], None
    if is_gated(channels, correction.shape[1], factor):
        correction, gate = correction.split([channels * factor**2, channels], 1)
    correction = F.pixel_shuffle(correction, factor) if factor > 1 else correction
    changed = torch.addcmul(base, correction, dark**falloff)
    if gate is not None:
        mean, gate = (F.interpolate(x, scale_factor=factor) for x in (F.avg_pool2d(base, factor), gate))
        changed = torch.addcmul(changed, gate * dark, mean - base)
    return torch.minimum(changed, 0.5 + 0.5 * base)


def is_gated(base_channels: int, correction_channels: int, factor: int) -> bool:
    return factor > 1 and correction_channels == base_channels * (factor**2 + 1)
