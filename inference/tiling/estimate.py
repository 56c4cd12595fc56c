"""Estimating a chain of statistics, each of which depends on those before it, from a sample of patches."""

from collections.abc import Callable
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...blocks.statistics import Products, Recorder, Statistic, Summary
from ...blocks.statistics.requests import LoopRequest, LoopStatistics, OverviewRequest, Request, SummaryRequest
from ...blocks.statistics.resampling import interpolate
from ...blocks.statistics.source import SpreadKernel
from ...kernels import norm_affine_replay, stopping_depth
from ..buffers import ImageBuffers
from .colour_map import ColourMap, fit_colour_map
from .geometry import Tile
from .totals import TOTALS, cropped

Adjust = Callable[[int, Request, Any], Statistic]


class Correction(NamedTuple):
    statistics: list[Statistic]  # better than the last
    change: float  # the root mean square of what they change in the picture
    colour_map: ColourMap  # the part of that change which depends on a pixel's colour alone
    remainder: float  # the root mean square of the rest


class PatchSample:
    """Weighted patches of one photo, which the model takes as a batch."""

    def __init__(self, model: nn.Module, buffers: ImageBuffers, tiles: list[Tile], weights: Tensor) -> None:
        self.model, self.tiles, self.weights = model, tiles, weights.to(buffers.device)
        self.pixels = buffers.as_input(torch.cat([buffers.images[:, :, *tile.window] for tile in tiles]))

    def estimate(self, known: list[Statistic]) -> list[Statistic]:
        """All the statistics, the first of which are `known`."""
        return self._run(lambda index, _, measured: known[index] if index < len(known) else measured)

    def correct(self, gathered: list[Statistic]) -> Correction:
        """`gathered` is what the whole photo measured under the last statistics.

        A change to one statistic moves those after it, and the sample shows by how much.
        """
        before, picture = self._measured, self._picture
        statistics = self._run(lambda index, request, now: _shifted(gathered[index], before[index], now, request))
        colour_map = fit_colour_map(picture, self._picture, self.weights)
        return Correction(statistics, self._distance(picture), colour_map, self._distance(colour_map(picture)))

    def _distance(self, picture: Tensor) -> float:
        errors = (self._picture.clamp(0, 1) - picture.clamp(0, 1)).square_().mean((1, 2, 3))
        return (errors * self.weights).sum().sqrt().item()

    def _run(self, adjust: Adjust) -> list[Statistic]:
        recorder = _SampleRecorder(self, adjust)
        self._picture = self.cores(recorder.run(self.model, self.pixels)).float()
        self._measured = recorder.measured
        return recorder.statistics

    def cores(self, x: Tensor) -> Tensor:
        return torch.cat([tile.on(x).inner(patch) for tile, patch in zip(self.tiles, x.split(1), strict=True)])


class _SampleRecorder(Recorder):
    """Measures over all the patches at once, and gives each of them the result."""

    def __init__(self, sample: PatchSample, adjust: Adjust) -> None:
        super().__init__(adjust)
        self._sample = sample

    def measure(self, request: Request) -> Statistic:
        request = cropped(request, self._sample.cores)
        if isinstance(request, LoopRequest):
            return self._loop_statistics(request)
        if isinstance(request, OverviewRequest):  # patches cannot fill a grid, so the first sweep must
            return self._pooled(SummaryRequest(request.x)).mean.repeat(1, 1, request.size, request.size)
        return self._pooled(request)

    def _pooled(self, request: Request) -> Any:
        total = TOTALS[type(request)]()
        total.add(request, self._sample.weights)
        return total.result()

    def _loop_statistics(self, request: LoopRequest) -> LoopStatistics:
        x, alpha, beta, steps, eps, stop = request
        means, variances, one_step = [], [], torch.ones(len(x), dtype=torch.int32, device=x.device)
        for step in range(steps):
            summary = self._pooled(SummaryRequest(x))
            means.append(summary.mean.view(1, 1, -1))
            variances.append(summary.var.view(1, 1, -1))
            if step + 1 < steps:
                x = norm_affine_replay(x, alpha, beta, self._each(means[-1]), self._each(variances[-1]), one_step, eps)
        var = torch.cat(variances, 1)
        return LoopStatistics(torch.cat(means, 1), var, stopping_depth(var, stop))

    def provide(self, index: int, request: Request) -> Statistic:
        statistic: Any = super().provide(index, request)
        return self._each(statistic) if isinstance(statistic, Tensor) else statistic._make(map(self._each, statistic))

    def _each(self, x: Tensor) -> Tensor:
        return x.expand(len(self._sample.tiles), *x.shape[1:]).contiguous()

    def spread(self, grid: Tensor, like: Tensor, kernel: SpreadKernel = interpolate) -> Tensor:
        tiles = [tile.on(like) for tile in self._sample.tiles]
        return torch.cat([interpolate(grid[:1], tile.image_size, tile.window) for tile in tiles])


def _shifted(whole: Any, before: Any, now: Any, request: Request) -> Statistic:
    """The whole image's statistic, changed as the sample's has changed from `before` to `now`."""

    def added(name: str) -> Tensor:
        return getattr(whole, name) + (getattr(now, name) - getattr(before, name))

    def scaled(name: str) -> Tensor:  # for what must stay positive
        return getattr(whole, name) * ((getattr(now, name) + 1e-8) / (getattr(before, name) + 1e-8))

    if isinstance(whole, Tensor):
        return whole + (now - before)
    if isinstance(whole, Products):
        return Products(added("cosine"), scaled("left"), scaled("right"))
    if isinstance(request, LoopRequest):
        return LoopStatistics(added("mean"), scaled("var"), stopping_depth(scaled("var"), request.stop))
    return Summary(added("mean"), scaled("var"), added("max"))
