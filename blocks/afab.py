from collections.abc import Sequence

import torch
from torch import Tensor

from .base import Block, same_channels
from .channel_conv import ChannelConv
from .registry import register_block
from .statistics import whole_image


@register_block("afab")
class AFAB(Block):
    """Adaptive feature aggregation block: a per-channel weighted sum of pyramid levels (EAANet, eq. 14 and 15).

    The levels come at one size. Their weights are a softmax, over the levels, of conv1d(mean of their sum).
    """

    def __init__(self, in_channels: Sequence[int]) -> None:
        super().__init__(same_channels(in_channels), reach=0)
        self.select = ChannelConv(heads=len(in_channels))

    def forward(self, *levels: Tensor) -> Tensor:
        pooled = whole_image().summary(self.pointwise(_sum, *levels)).mean
        weights = torch.softmax(self.select(pooled), 0).to(levels[0].dtype)
        return self.pointwise(_weighted_sum, *levels, *weights.unbind())


def _sum(*levels: Tensor) -> Tensor:
    return sum(levels[1:], levels[0])


def _weighted_sum(*levels_then_weights: Tensor) -> Tensor:
    count = len(levels_then_weights) // 2
    levels, weights = levels_then_weights[:count], levels_then_weights[count:]
    output = levels[0] * weights[0]
    for index in range(1, count):
        output = torch.addcmul(output, levels[index], weights[index])
    return output
