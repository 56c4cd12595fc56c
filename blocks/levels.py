import torch
from torch import Tensor

from ..kernels.exposure import FLOOR, MID_GREY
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
        x = x.clamp(min=0) + FLOOR
        gain = MID_GREY / whole_image().summary(x).mean.mean(1, keepdim=True).to(x.dtype)
        gained = gain * x
        log_gain = torch.log(gain).expand(-1, -1, *x.shape[2:])
        return torch.cat([log_gain, torch.log(gained / MID_GREY), torch.tanh(gained - MID_GREY)], 1).to(x.dtype)
