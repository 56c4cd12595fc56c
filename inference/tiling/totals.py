"""Adding each kind of statistic up over parts of an image.

A request's maps hold one part in each place of the batch, and `shares` says how much of the image each stands for.
"""

import math
from collections.abc import Callable
from typing import Any

import torch
from einops import rearrange
from torch import Tensor

from ...blocks.statistics import Products, Summary
from ...blocks.statistics.requests import (
    LoopRequest,
    LoopStatistics,
    OverviewRequest,
    ProductsRequest,
    SoftmaxPoolRequest,
    SummaryRequest,
)
from ...kernels import norm_affine_replay, stopping_depth
from ...kernels.area_average.reference import area_weights
from .geometry import Tile

# Pixels that stand for the whole image in the normalise-affine loop.
LOOP_SAMPLES = 1 << 17
# Capping the chances at 1 lowers their sum. This many rounds bring it back to about the size of the sample.
_RESCALINGS = 5


def cropped(request: Any, crop: Callable[[Tensor], Tensor]) -> Any:
    """The same request about a part of its maps."""
    return type(request)(*(crop(value) if isinstance(value, Tensor) else value for value in request))


class _Total:
    def __init__(self) -> None:
        self._parts: list[tuple[Tensor, ...]] = []

    def _keep(self, shares: Tensor, *values: Tensor) -> None:
        self._parts.append((shares.view(-1, 1, 1, 1), *values))

    def _kept(self) -> list[Tensor]:
        return [torch.cat(values) for values in zip(*self._parts, strict=True)]


def _mean(shares: Tensor, values: Tensor) -> Tensor:
    return (shares * values).sum(0, keepdim=True)


class _SummaryTotal(_Total):
    def add(self, request: SummaryRequest, shares: Tensor) -> None:
        self._keep(shares, *request.measure())

    def result(self) -> Summary:
        shares, means, variances, maxima = self._kept()
        mean = _mean(shares, means)
        return Summary(mean, _mean(shares, variances + (means - mean) ** 2), maxima.amax(0, keepdim=True))


class _ProductsTotal(_Total):
    def add(self, request: ProductsRequest, shares: Tensor) -> None:
        products = request.measure()
        self._keep(shares, products.cross, products.left, products.right)

    def result(self) -> Products:
        shares, cross, left, right = self._kept()
        left, right = _mean(shares, left**2).sqrt(), _mean(shares, right**2).sqrt()
        return Products(_mean(shares, cross) / (left * right), left, right)


class _SoftmaxPoolTotal(_Total):
    def add(self, request: SoftmaxPoolRequest, shares: Tensor) -> None:
        log_mean_exp = request.x.float().logsumexp((2, 3)) - math.log(request.x[0, 0].numel())
        self._keep(shares, request.measure(), rearrange(log_mean_exp, "n (head i) -> n head i 1", head=request.heads))

    def result(self) -> Tensor:
        shares, pools, log_mean_exp = self._kept()
        return _mean((shares.log() + log_mean_exp).softmax(0), pools)


TOTALS: dict[type, Any] = {
    SummaryRequest: _SummaryTotal,
    ProductsRequest: _ProductsTotal,
    SoftmaxPoolRequest: _SoftmaxPoolTotal,
}


class OverviewTotal:
    def __init__(self) -> None:
        self._grid = torch.zeros((), dtype=torch.float32)

    def add(self, request: OverviewRequest, tile: Tile) -> None:
        x = request.x.float()
        down, across = (area_weights(request.size, span.length, x, span.core) for span in tile)
        with torch.autocast(x.device.type, enabled=False):
            self._grid = self._grid + down @ x @ across.T

    def result(self) -> Tensor:
        return self._grid


class LoopTotal:
    """The loop is pointwise apart from its statistics, so a weighted sample of pixels gives all its steps at once.

    Each step favours the pixels with a large alpha, until a few of them hold most of the variance. An even sample
    would miss those, so pixels are drawn by how far they stand out in the loop's input and `output`.
    """

    def __init__(self) -> None:
        self._maps: list[Tensor] = []
        self._weights: list[Tensor] = []

    def add(self, request: LoopRequest, output: Tensor, share: float) -> None:
        x, alpha, beta, self._steps, self._eps, self._stop = request
        importance = (1 + _relative_energy(x) + _relative_energy(output)).flatten()
        count = math.ceil(LOOP_SAMPLES * share)
        if count >= len(importance):
            drawn, weight = torch.arange(len(importance), device=x.device), torch.ones_like(importance)
        else:
            # No pixel is drawn twice, or a few that stand far out would use up the sample.
            chance = importance
            for _ in range(_RESCALINGS):
                chance.mul_(count / chance.sum()).clamp_(max=1)
            running = chance.cumsum(0, dtype=torch.float64)
            total = running[-1].nan_to_num(1).item()  # a NaN is reported with the output
            marks = torch.arange(0.5, total, device=x.device, dtype=torch.float64)
            drawn = torch.searchsorted(running, marks).clamp_(max=len(chance) - 1)
            weight = 1 / chance[drawn]
        rows, columns = drawn // x.shape[3], drawn % x.shape[3]
        self._maps.append(torch.stack([_pixels_at(values[0], rows, columns).float() for values in (x, alpha, beta)]))
        self._weights.append(weight * (share / weight.sum()))

    def result(self) -> LoopStatistics:
        weight = torch.cat(self._weights)
        # Channels do not affect each other, and one channel's sample stays in the cache through all the steps.
        by_channel = zip(*(maps.unbind(1) for maps in self._maps), strict=True)
        mean, var = torch.stack([self._run_steps(torch.cat(parts, 1), weight) for parts in by_channel], 3)
        return LoopStatistics(mean, var, stopping_depth(var, self._stop))

    def _run_steps(self, maps: Tensor, weight: Tensor) -> Tensor:
        """(2, 1, steps): the mean and variance of one channel before each step."""
        x, alpha, beta = rearrange(maps, "map sample -> map 1 1 1 sample")
        one_step, scratch = torch.ones(1, dtype=torch.int32, device=x.device), torch.empty_like(x)
        found = []
        for _ in range(self._steps):
            mean = torch.mul(x, weight, out=scratch).sum(3)
            var = torch.sub(x, mean, out=scratch).square_().mul_(weight).sum(3)
            found.append(torch.cat([mean, var]))
            x = norm_affine_replay(x, alpha, beta, mean, var, one_step, self._eps)
        return torch.cat(found, 2)


def _pixels_at(x: Tensor, rows: Tensor, columns: Tensor) -> Tensor:
    """`x[:, rows, columns]`, a plane at a time, which is several times as fast."""
    channel, row, column = x.stride()
    planes = x.as_strided((len(x), (x.shape[1] - 1) * row + (x.shape[2] - 1) * column + 1), (channel, 1))
    return planes.gather(1, (rows * row + columns * column).expand(len(x), -1))


def _relative_energy(x: Tensor) -> Tensor:
    """Each pixel's square over its channel's mean square, averaged over channels."""
    some = x[0, :, :: max(1, x.shape[2] // 32)].float()
    energy = torch.zeros_like(x[0, 0], dtype=torch.float32)
    for plane, mean_square in zip(x[0], some.square().mean((1, 2)).tolist(), strict=True):
        energy.addcmul_(plane.float(), plane.float(), value=1 / (x.shape[1] * mean_square + 1e-12))
    return energy
