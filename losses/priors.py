"""Zero-DCE's losses that judge an image alone (Guo et al., CVPR 2020), and so need no pairs."""

from typing import Annotated

from pydantic import Field, PositiveInt
from torch import Tensor

from ..kernels.image_losses.reference import colour, patch_means
from .base import FusableLoss, Loss, register_loss


@register_loss("colour")
class ColourConstancy(FusableLoss):
    """The sum over pairs of channels of the squared difference of their means (MSF-ACA, eq. 9). Pulls to grey."""

    against, term = "input", "colour"

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return colour(image)


@register_loss("exposure")
class Exposure(Loss):
    """The mean squared distance of each block's level from `level`."""

    against = "input"

    def __init__(self, level: Annotated[float, Field(ge=0, le=1)] = 0.6, patch: PositiveInt = 16) -> None:
        super().__init__()
        self.level = level
        self.patch = patch

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return (patch_means(image, self.patch) - self.level).square().mean()


@register_loss("smoothness")
class Smoothness(Loss):
    """Squared differences of neighbouring pixels, meant for a `node` of curve parameters.

    Doubled and summed over channels, the scale for which Zero-DCE's authors chose their weight of 200.
    """

    against = "input"

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        down, across = (step.square().sum() / max(step.numel(), 1) for step in (image.diff(dim=2), image.diff(dim=3)))
        return 2 * image.shape[1] * (down + across)
