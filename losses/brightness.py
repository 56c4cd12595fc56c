"""A loss on local brightness alone."""

from pydantic import PositiveInt
from torch import Tensor
from torch.nn import functional as F

from .base import Loss, register_loss


@register_loss("brightness")
class Brightness(Loss):
    """The mean squared difference of each block's mean level, or with `per_channel`, of its mean colour.

    With a denoiser's input as its `target`, it leaves the denoiser free to remove noise, but not to change exposure.
    """

    def __init__(self, patch: PositiveInt = 16, per_channel: bool = False) -> None:
        super().__init__()
        self.patch, self.per_channel = patch, per_channel

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        error = image - target if self.per_channel else (image - target).mean(1, keepdim=True)
        return F.avg_pool2d(error, self.patch, ceil_mode=True).square().mean()
