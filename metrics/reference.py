"""Scores against a reference. Both take (N, 3, H, W) in [0, 1] and return one value per image."""

import torch
from torch import Tensor

from .. import kernels
from ..common.errors import LowlightError

PSNR_CEILING = 100.0


def psnr(a: Tensor, b: Tensor) -> Tensor:
    """-10 log10 of the mean squared error over all channels. Equal images get PSNR_CEILING, so means stay finite."""
    a, b = _comparable(a, b)
    return (-10 * (a - b).square().mean((1, 2, 3)).log10()).clamp(max=PSNR_CEILING)


def ssim(a: Tensor, b: Tensor) -> Tensor:
    """scikit-image's SSIM with a Gaussian window (sigma 1.5) and population covariance, averaged over channels."""
    return kernels.ssim(*_comparable(a, b))


def _comparable(a: Tensor, b: Tensor) -> tuple[Tensor, Tensor]:
    if a.ndim != 4 or a.shape != b.shape:
        raise LowlightError(f"expected two (N, C, H, W) batches of one shape, got {list(a.shape)} and {list(b.shape)}")
    if not (a.is_floating_point() and b.is_floating_point()):
        raise LowlightError(f"expected floating-point images in [0, 1], got {a.dtype} and {b.dtype}")
    dtype = torch.float64 if torch.float64 in (a.dtype, b.dtype) else torch.float32
    return a.to(dtype), b.to(dtype)
