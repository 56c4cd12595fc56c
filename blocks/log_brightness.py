from torch import Tensor

from ..kernels.log_brightness.op import log_brightness
from .base import Block
from .checks import positive
from .registry import register_block


@register_block("log_brightness")
class LogBrightness(Block):
    """log(mean of the channels + `offset`). The offset keeps noise near black from counting as contrast."""

    local = True

    def __init__(self, in_channels: int, offset: float = 0.02) -> None:
        positive(offset=offset)
        super().__init__(1, reach=0)
        self.offset = offset

    def forward(self, x: Tensor) -> Tensor:
        return log_brightness(x, self.offset)
