import torch
from einops import rearrange, reduce
from torch import Tensor, nn

from ..common.errors import LowlightError
from .base import Block
from .checks import positive
from .conv import Conv
from .multi_scale_conv import SIX_SCALES
from .registry import register_block
from .statistics import whole_image


@register_block("lg_iffb")
class LGIFFB(Block):
    """Local-global image feature fusion block (MSF-ACA, section 2.1).

    Six depthwise convolutions turn a quarter of the channels into L_1..L_6. The local branch widens each by
    `expansion`, filters it, mixes each channel with its twins at the other scales, and filters again into gates
    G_i. The global branch is S = sigmoid(fc(relu(fc(mean of the sum of L_i)))). Then sum(G_i * S * L_i) rejoins
    the other channels through a 1x1 convolution and a residual connection.
    """

    def __init__(self, in_channels: int, expansion: int = 2) -> None:
        if in_channels % 4:
            raise LowlightError(f"needs a multiple of 4 channels, not {in_channels}")
        positive(expansion=expansion)
        super().__init__(in_channels, reach=5)
        self.quarter = quarter = in_channels // 4
        count = len(SIX_SCALES)
        stacked, wide = count * quarter, count * quarter * expansion
        self.scales = nn.ModuleList(Conv(quarter, kernel=k, groups=quarter) for k in SIX_SCALES)
        self.widen = Conv(stacked, wide, 1, groups=count)
        self.extract = Conv(wide, groups=wide, activation="leaky_relu")
        self.splice = Conv(wide, stacked, 1, groups=quarter)
        self.gate = Conv(stacked, groups=stacked, activation="sigmoid")
        self.attention = nn.Sequential(
            # Dark photos have small means: larger weights let the attention tell them apart from the start.
            Conv(quarter, in_channels, 1, activation="relu", init_scale=4.0),
            Conv(in_channels, quarter, 1, activation="sigmoid"),
        )
        self.join = Conv(in_channels, kernel=1)

    def forward(self, x: Tensor) -> Tensor:
        quarter, rest = x.split([self.quarter, x.shape[1] - self.quarter], 1)
        gated, total = self.local_branch(quarter)
        attention = self.attention(whole_image().summary(total).mean.to(x.dtype))
        return self.rejoin(gated.to(x.dtype), attention, rest, x)

    def local_branch(self, quarter: Tensor) -> tuple[Tensor, Tensor]:
        """The sum of G_i * L_i, and that of L_i."""
        count = len(self.scales)
        stacked = torch.cat([scale(quarter) for scale in self.scales], 1)

        local = self.extract(self.widen(stacked))
        local = self.splice(rearrange(local, "n (scale c) h w -> n (c scale) h w", scale=count))
        gates = self.gate(rearrange(local, "n (c scale) h w -> n (scale c) h w", scale=count))
        return self.sum_over_scales(gates * stacked), self.sum_over_scales(stacked)

    def sum_over_scales(self, stacked: Tensor) -> Tensor:
        return reduce(stacked, "n (scale c) h w -> n c h w", "sum", scale=len(self.scales))

    def rejoin(self, gated: Tensor, attention: Tensor, rest: Tensor, x: Tensor) -> Tensor:
        return x + self.join(torch.cat([gated * attention.to(x.dtype), rest], 1))
