from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from torch import Tensor, nn

from ..kernels.layers import in_bands
from .base import fuses


class Chain(nn.Sequential):
    """Blocks in a row. On a CPU the local ones at its start run together, in bands."""

    def forward(self, x: Tensor) -> Tensor:
        return run_chain(list(self), x) if fuses(self, x) else super().forward(x)


def run_chain(blocks: Sequence[Any], x: Tensor, residual: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """With `out`, which needs blocks that are all local, `residual` plus the result is written there."""
    local = list(takewhile(lambda block: getattr(block, "local", False) and block.scale == 1, blocks))
    if local:
        widest = max(block.out_channels for block in local) * x.shape[2] * x.shape[3]
        reach = sum(block.reach for block in local)
        x = in_bands(lambda band: _through(local, band), [x], widest, reach, residual=residual, out=out)
    return _through(blocks[len(local) :], x)


def _through(blocks: Sequence[nn.Module], x: Tensor) -> Tensor:
    for block in blocks:
        x = block(x)
    return x
