"""The fast guided filter (He and Sun, 2015) in two halves: a fit on a small grid, and its use at full size."""

import torch
from torch import Tensor

from ..common.errors import LowlightError
from ..kernels.guided_fit.op import guided_fit
from .base import Block
from .checks import positive
from .registry import register_block
from .spread import Spread


@register_block("guided_fit")
class GuidedFit(Block):
    """For inputs (guide, target): the a and b of target = a * guide + b around each pixel, concatenated.

    Over a box of `radius`, a = cov(guide, target) / (var(guide) + eps) and b = mean(target) - a * mean(guide);
    both are then averaged over the box. The guide has one channel. Changes of it well under sqrt(eps) are smoothed
    away, and larger ones are kept as edges.
    """

    def __init__(self, in_channels: tuple[int, int] = (1, 1), radius: int = 2, eps: float = 0.1) -> None:
        positive(radius=radius, eps=eps)
        guide, target = in_channels
        if guide != 1:
            raise LowlightError(f"the guide needs 1 channel, not {guide}")
        super().__init__(2 * target, reach=2 * radius)
        self.radius, self.eps = radius, eps

    def forward(self, guide: Tensor, target: Tensor) -> Tensor:
        return guided_fit(guide, target, self.radius, self.eps)


@register_block("guided_upsample")
class GuidedUpsample(Block):
    """For inputs (guide, fit): a * guide + b, with the `guided_fit` of an overview interpolated to the guide's size."""

    def __init__(self, in_channels: tuple[int, int] = (1, 2)) -> None:
        guide, fit = in_channels
        if guide != 1 or fit % 2:
            raise LowlightError(f"needs a guide of 1 channel and a fit of an even number, not {guide} and {fit}")
        super().__init__(fit // 2, reach=0)
        self.spread = Spread(in_channels)

    def forward(self, guide: Tensor, fit: Tensor) -> Tensor:
        a, b = self.spread(guide, fit).chunk(2, 1)
        return torch.addcmul(b, a, guide)
