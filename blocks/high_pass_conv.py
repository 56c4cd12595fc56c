from torch import Tensor

from ..common.errors import LowlightError
from ..kernels.layers import convolve
from .base import Block
from .conv import Conv, KernelSize
from .registry import register_block


@register_block("high_pass_conv")
class HighPassConv(Block):
    """A convolution with a share, `damping`, of each filter's mean taken off; folds into a plain one.

    In a photo brightness is far stronger than noise and colour. A first layer that is less sensitive to it learns
    those sooner.
    """

    local = True

    def __init__(
        self, in_channels: int, channels: int | None = None, kernel: KernelSize = 3, damping: float = 0.9
    ) -> None:
        if not 0 <= damping <= 1:
            raise LowlightError(f"damping must be from 0 to 1, not {damping}")
        conv = Conv(in_channels, channels, kernel, init_scale=1.4)
        super().__init__(conv.out_channels, conv.reach)
        self.conv, self.damping = conv, damping

    def _weight(self) -> Tensor:
        return self.conv.weight - self.damping * self.conv.weight.mean((1, 2, 3), keepdim=True)

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, self._weight(), self.conv.bias)

    def folded(self) -> Conv:
        return Conv.holding(self._weight(), self.conv.bias.clone())
