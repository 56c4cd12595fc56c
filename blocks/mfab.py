from typing import Any

from torch import Tensor

from ..common.errors import LowlightError
from ..kernels.layers import allocate, join
from .base import Block, fuses
from .chain import Chain, run_chain
from .conv import Conv
from .dual_attention import DualAttention
from .registry import build_block, register_block


@register_block("mfab")
class MFAB(Block):
    """Multi-scale feature aggregation block (EAANet, section 3.1).

    Two 1x1 convolutions each take half the width. One half passes a 3x3 convolution, the other `extractor`
    and then `attention`; they are concatenated and added to the input. Both are blocks, given by name or as
    {block: name, option: value}; `attention` may be null.
    """

    def __init__(
        self,
        in_channels: int,
        extractor: str | dict[str, Any] = "iab",
        attention: str | dict[str, Any] | None = "dual_attention",
    ) -> None:
        if in_channels % 2:
            raise LowlightError(f"needs an even number of channels, not {in_channels}")
        half = in_channels // 2
        parts = [build_block(part, [half]) for part in (extractor, attention) if part is not None]
        reaches = [getattr(part, "reach", None) for part in parts]
        super().__init__(in_channels, reach=None if None in reaches else max(1, sum(filter(None, reaches))))
        self.plain = Chain(Conv(in_channels, half, 1), Conv(half, activation="leaky_relu"))
        self.deep = Chain(Conv(in_channels, half, 1), *parts)

    def forward(self, x: Tensor) -> Tensor:
        *extractor, attention = self.deep
        if not (fuses(self, x) and type(attention) is DualAttention and all(block.local for block in self.plain)):
            return join([self.plain(x), self.deep(x)], residual=x)
        # The same, with each branch adding its half of x and writing its half of the output.
        output = allocate(x, x.shape, planar=False)
        (x_plain, x_deep), (to_plain, to_deep) = x.chunk(2, 1), output.chunk(2, 1)
        run_chain(list(self.plain), x, x_plain, to_plain)
        attention.attend(run_chain(extractor, x), x_deep, to_deep)
        return output
