from torch import Tensor

from ..kernels.layers import retouch
from .base import Block, same_channels
from .registry import register_block


@register_block("retouch")
class Retouch(Block):
    """base + correction * (1 - photo), for inputs (base, correction, photo): a residual that leaves white alone.

    It takes a pixel at most half way to white, so it clips nothing.
    """

    local = True

    def __init__(self, in_channels: tuple[int, int, int]) -> None:
        super().__init__(same_channels(in_channels), reach=0)

    def forward(self, base: Tensor, correction: Tensor, photo: Tensor) -> Tensor:
        return retouch(base, correction, photo)
