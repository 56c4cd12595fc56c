"""What `whole_image()` is while a model runs on a tile."""

from collections.abc import Sequence
from fractions import Fraction
from typing import Any

import torch
from torch import Tensor

from ...blocks.statistics import Replayer, Statistic
from ...blocks.statistics.requests import LoopRequest, OverviewRequest, Request
from ...blocks.statistics.resampling import interpolate
from ...blocks.statistics.source import SpreadKernel
from ...kernels import Stop, Trace
from ...kernels.tensors import memory_format
from .geometry import Span, Tile
from .totals import TOTALS, LoopTotal, OverviewTotal, cropped


class TileReplayer(Replayer):
    """Replays the whole image's statistics to one tile after another."""

    def move_to(self, tile: Tile, pixels: Tensor) -> None:
        self.tile, self.pixels = tile, pixels

    def spread(self, grid: Tensor, like: Tensor, kernel: SpreadKernel = interpolate) -> Tensor:
        tile = self.tile.on(like)
        return interpolate(grid, tile.image_size, tile.window)

    def resize_aligned(self, x: Tensor, scale: Fraction | int) -> Tensor:
        rows, columns = self.tile.on(x)
        if scale < 1:  # rows are the quicker to pick, so they are picked from the larger map
            return _resize_aligned(_resize_aligned(x, 2, rows, scale), 3, columns, scale)
        return _resize_aligned(_resize_aligned(x, 3, columns, scale), 2, rows, scale)


def _resize_aligned(x: Tensor, axis: int, span: Span, scale: Fraction | int) -> Tensor:
    resized = span.resized(int(x.shape[axis] * scale))
    step = (span.length - 1) / max(resized.length - 1, 1)
    positions = torch.arange(resized.start, resized.stop, dtype=torch.float64) * step - span.start
    positions = positions.clamp(0, x.shape[axis] - 1)
    # Picked in the order of memory, or `index_select` would first copy the map to NCHW.
    order = (0, 2, 3, 1) if memory_format(x) == torch.channels_last else (0, 1, 2, 3)
    x, axis = x.permute(order), order.index(axis)
    below, above = (x.index_select(axis, index.long().to(x.device)) for index in (positions, positions.ceil()))
    below.lerp_(above, positions.frac().to(x).view(-1, *[1] * (3 - axis)))
    return below.permute([order.index(axis) for axis in range(4)])


class TileGatherer(TileReplayer):
    """Also adds up, over the tiles, what the statistics from number `known` on should have been."""

    def __init__(self, statistics: Sequence[Statistic], known: int) -> None:
        super().__init__(statistics)
        self._known = known
        self._totals: dict[int, Any] = {}

    def provide(self, index: int, request: Request) -> Statistic | None:
        if index >= self._known and not isinstance(request, LoopRequest):
            tile = self.tile.on(request.x)
            if isinstance(request, OverviewRequest):
                if request.x is self.pixels:  # taken before the model pads
                    tile = Tile(*(span.unpadded() for span in self.tile))
                self._totals.setdefault(index, OverviewTotal()).add(cropped(request, tile.inner), tile)
            else:
                share = request.x.new_tensor([tile.share], dtype=torch.float32)
                self._totals.setdefault(index, TOTALS[type(request)]()).add(cropped(request, tile.inner), share)
        # While independent statistics are first gathered, the model only needs something to go on with.
        return self.statistics[index] if index < len(self.statistics) else request.measure()

    def loop(self, x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, stop: Stop | None) -> Trace:
        index, tile, request = self.count, self.tile.on(x), LoopRequest(x, alpha, beta, steps, eps, stop)
        trace = super().loop(*request)
        if index >= self._known:
            total = self._totals.setdefault(index, LoopTotal())
            total.add(cropped(request, tile.inner), tile.inner(trace.output), tile.share)
        return trace

    def gathered(self) -> list[Statistic]:
        return self.statistics[: self._known] + [total.result() for total in self._totals.values()]
