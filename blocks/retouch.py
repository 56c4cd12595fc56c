from torch import Tensor

from ..kernels.retouch.op import check_correction, retouch
from .base import Block
from .checks import positive, same_channels
from .registry import register_block


@register_block("retouch")
class Retouch(Block):
    """base + correction * (1 - photo)^falloff, for inputs (base, correction, photo): a residual that spares white.

    It takes a pixel at most half way to white, so it clips nothing. With a `factor`, the correction is that many
    times smaller, and is pixel-shuffled on the way. A higher `falloff` keeps it to the shadows, where noise is.

    With a `factor`, the correction may end in a gate: one more channel for each of the base's. It shrinks the finest
    Haar details by adding gate * (1 - photo) * (mean - base), with the base's mean over each `factor` x `factor` cell.
    """

    local = True

    def __init__(self, in_channels: tuple[int, int, int], factor: int = 1, falloff: int = 1) -> None:
        positive(factor=factor, falloff=falloff)
        base, correction, photo = in_channels
        check_correction(base, correction, factor)
        super().__init__(same_channels((base, photo)), reach=factor if factor > 1 else 0)
        self.factor, self.falloff = factor, falloff

    def forward(self, base: Tensor, correction: Tensor, photo: Tensor) -> Tensor:
        return retouch(base, correction, photo, self.factor, self.falloff)
