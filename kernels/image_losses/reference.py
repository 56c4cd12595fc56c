"""The losses that `image_losses` sums, in plain PyTorch. Their classes in losses/ say what they mean."""

from collections.abc import Sequence

import torch
import torch.nn.functional as F
from torch import Tensor

from ..ssim import reference as ssim_reference

TERMS = ("l1", "spatial", "colour", "gradient_structure", "saturation", "ssim")
PATCH = 4  # the side of a block in the fused `spatial` and `saturation`
# A root's slope is infinite at zero, which is where a flat area and a grey one lie.
SOBEL_EPS, CHROMA_EPS = 1e-8, 1e-6


def l1(image: Tensor, target: Tensor) -> Tensor:
    return (image - target).abs().mean()


def patch_means(image: Tensor, patch: int) -> Tensor:
    """The mean level of each `patch` x `patch` block, (N, 1, h, w). Blocks at the border may be smaller."""
    return F.avg_pool2d(image.mean(1, keepdim=True), patch, ceil_mode=True)


def spatial(image: Tensor, target: Tensor, patch: int = PATCH) -> Tensor:
    ours, theirs = patch_means(image, patch), patch_means(target, patch)
    down, across = ((ours.diff(dim=dim).abs() - theirs.diff(dim=dim).abs()).square().sum() for dim in (2, 3))
    return 2 * (down + across) / ours.numel()  # each border between blocks counts from both sides


def colour(image: Tensor) -> Tensor:
    means = image.mean((2, 3))
    return (means - means.roll(1, 1)).square().sum(1).mean()


def gradient_structure(image: Tensor, target: Tensor, stability: float) -> Tensor:
    ours, theirs = _sobel_magnitude(image), _sobel_magnitude(target)
    energy = (ours.square() + theirs.square()).mean((1, 2, 3))
    return ((ours - theirs).square().mean((1, 2, 3)) / (energy + stability)).mean()


def _sobel_magnitude(image: Tensor) -> Tensor:
    padded = F.pad(image, (1, 1, 1, 1), mode="replicate")
    across = padded[..., 2:] - padded[..., :-2]
    down = padded[..., 2:, :] - padded[..., :-2, :]
    across = across[..., :-2, :] + 2 * across[..., 1:-1, :] + across[..., 2:, :]
    down = down[..., :-2] + 2 * down[..., 1:-1] + down[..., 2:]
    return (across.square() + down.square() + SOBEL_EPS).sqrt()


def saturation(image: Tensor, target: Tensor, patch: int = PATCH) -> Tensor:
    return (_chroma(image, patch) - _chroma(target, patch)).abs().mean()


def _chroma(image: Tensor, patch: int) -> Tensor:
    means = F.avg_pool2d(image, patch, ceil_mode=True)
    return ((means - means.mean(1, keepdim=True)).square().sum(1) + CHROMA_EPS).sqrt()


def image_losses(image: Tensor, target: Tensor, weights: Sequence[float], stability: float) -> tuple[Tensor, Tensor]:
    formulas = (
        lambda: l1(image, target),
        lambda: spatial(image, target),
        lambda: colour(image),
        lambda: gradient_structure(image, target, stability),
        lambda: saturation(image, target),
        lambda: 1 - ssim_reference.ssim(image, target).mean(),
    )
    values = [formula() if weight else image.new_zeros(()) for formula, weight in zip(formulas, weights, strict=True)]
    weighted = [weight * value for weight, value in zip(weights, values, strict=True)]
    return sum(weighted[1:], weighted[0]), torch.stack(values).detach()
