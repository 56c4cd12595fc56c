"""Losses that compare local structure."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor
from torch.nn import functional as F

from .. import kernels
from .base import Loss, register_loss


def patch_means(image: Tensor, patch: int) -> Tensor:
    """The mean level of each `patch` x `patch` block, (N, 1, h, w). Blocks at the border may be smaller."""
    return F.avg_pool2d(image.mean(1, keepdim=True), patch, ceil_mode=True)


@register_loss("ssim")
class StructuralDissimilarity(Loss):
    """1 - SSIM, EAANet's content loss (eqs. 16 and 17)."""

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return 1 - kernels.ssim(image, target).mean()


@register_loss("spatial")
class SpatialConsistency(Loss):
    """The mean over blocks p of the sum over their four neighbours q of (|S_p - S_q| - |T_p - T_q|)^2.

    MSF-ACA (eq. 8) compares with the reference, Zero-DCE with the input.
    """

    def __init__(self, against: Literal["reference", "input"] = "reference", patch: PositiveInt = 4) -> None:
        super().__init__()
        self.against = against
        self.patch = patch

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        ours, theirs = patch_means(image, self.patch), patch_means(target, self.patch)
        down, across = ((ours.diff(dim=dim).abs() - theirs.diff(dim=dim).abs()).square().sum() for dim in (2, 3))
        return 2 * (down + across) / ours.numel()  # each border between blocks counts from both sides


@register_loss("gradient_structure")
class GradientStructure(Loss):
    """1 - (2 <Go Gy> + C) / (<Go^2> + <Gy^2> + C) of the gradient magnitudes, per image (MSF-ACA, eq. 11).

    The paper names neither the operator nor C. We use Sobel, and means for its sums so that C suits any size.
    """

    def __init__(self, stability: PositiveFloat = 1e-3) -> None:
        super().__init__()
        self.stability = stability

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        ours, theirs = _sobel_magnitude(image), _sobel_magnitude(target)
        energy = (ours.square() + theirs.square()).mean((1, 2, 3))
        return ((ours - theirs).square().mean((1, 2, 3)) / (energy + self.stability)).mean()


def _sobel_magnitude(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 2:] - padded[..., :-2]
    down = padded[..., 2:, :] - padded[..., :-2, :]
    across = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    return (across.square() + down.square() + 1e-8).sqrt()  # the root's slope is infinite on a flat area
