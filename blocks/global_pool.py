from collections.abc import Sequence
from typing import Literal

import torch
from torch import Tensor

from ..common.errors import LowlightError
from .base import Block
from .registry import register_block
from .statistics import whole_image


@register_block("global_pool")
class GlobalPool(Block):
    """Whole-image `statistics` of each channel, concatenated, at size 1x1."""

    def __init__(self, in_channels: int, statistics: Sequence[Literal["mean", "std", "max"]] = ("mean",)) -> None:
        if not statistics:
            raise LowlightError("statistics is empty")
        super().__init__(in_channels * len(statistics), reach=0, scale=None)
        self.statistics = tuple(statistics)

    def forward(self, x: Tensor) -> Tensor:
        summary = whole_image().summary(x)
        return torch.cat([getattr(summary, name) for name in self.statistics], 1).to(x.dtype)
