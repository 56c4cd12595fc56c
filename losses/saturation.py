"""A loss on how colourful an image is."""

from pydantic import PositiveInt
from torch import Tensor

from ..kernels.image_losses import reference
from .base import FusableLoss, register_loss


@register_loss("saturation")
class Saturation(FusableLoss):
    """The mean absolute difference of each block's distance from grey.

    Where the hue is uncertain, a loss on pixels is least for a dull colour. This one ignores hue, so it is not.
    """

    term = "saturation"

    def __init__(self, patch: PositiveInt = 4) -> None:
        super().__init__()
        self.patch = patch

    @property
    def is_fusable(self) -> bool:
        return self.patch == reference.PATCH

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return reference.saturation(image, target, self.patch)
