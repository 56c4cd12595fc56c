from torch import Tensor

from ..kernels.levels.reference import levels
from .base import Block
from .registry import register_block
from .statistics import whole_image


@register_block("levels")
class Levels(Block):
    """Separates an image from its exposure, so that a dark and a bright copy of a scene look alike to a network.

    With g = 0.45 / mean, the channels are log(g), then log(g * x / 0.45), then tanh(g * x - 0.45).
    """

    def __init__(self, in_channels: int) -> None:
        super().__init__(1 + 2 * in_channels, reach=0)

    def forward(self, x: Tensor) -> Tensor:
        return levels(x, lambda planes: whole_image().summary(planes).mean)
