"""A loss on local brightness alone."""

from pydantic import PositiveInt
from torch import Tensor

from ..kernels.image_losses.reference import patch_means
from .base import Loss, register_loss


@register_loss("brightness")
class Brightness(Loss):
    """The mean squared difference of each block's mean level.

    With a denoiser's input as its `target`, it leaves the denoiser free to change noise and colour, but not exposure.
    """

    def __init__(self, patch: PositiveInt = 16) -> None:
        super().__init__()
        self.patch = patch

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return patch_means(image - target, self.patch).square().mean()
