from torch import Tensor

from .base import Block
from .registry import register_block
from .statistics import whole_image


@register_block("spread")
class Spread(Block):
    """For inputs (like, grid): a map made from an overview, interpolated to the pixels of `like`."""

    def __init__(self, in_channels: tuple[int, int]) -> None:
        super().__init__(in_channels[1], reach=0)

    def forward(self, like: Tensor, grid: Tensor) -> Tensor:
        return whole_image().spread(grid, like).to(like.dtype)
