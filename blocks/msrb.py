import torch
from torch import Tensor, nn

from .base import Block
from .conv import Conv
from .registry import register_block


@register_block("msrb")
class MSRB(Block):
    """MSRN's extractor, "Conv3+Conv5" in EAANet's section 5.1.1, without a residual connection of its own.

    Twice, a 3x3 and a 5x5 convolution run side by side and are concatenated; a 1x1 convolution narrows the result.
    """

    local = True

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels, reach=4)
        self.small, self.large = (
            nn.ModuleList(Conv(in_channels * growth, kernel=kernel, activation="relu") for growth in (1, 2))
            for kernel in (3, 5)
        )
        self.narrow = Conv(4 * in_channels, in_channels, 1)

    def forward(self, x: Tensor) -> Tensor:
        for small, large in zip(self.small, self.large, strict=True):
            x = torch.cat([small(x), large(x)], 1)
        return self.narrow(x)
