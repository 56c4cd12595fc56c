"""A call to `whole_image()` as a value, so that a source can choose whether and where to measure it."""

from collections.abc import Sequence
from typing import NamedTuple

import torch
from torch import Tensor

from ...kernels import Stop, Trace, norm_affine_replay, stopping_depth
from .source import MEASURED, Products, Summary


class LoopStatistics(NamedTuple):
    """Of every step, also past the stop, so that two of these can be blended."""

    mean: Tensor  # (N, steps, C)
    var: Tensor
    depth: Tensor  # (N,), fractional after a blend


Statistic = Summary | Products | LoopStatistics | Tensor


def blend(start: Sequence[Statistic], end: Sequence[Statistic], weight: float) -> list[Statistic]:
    def between(old: Statistic, new: Statistic) -> Statistic:
        if isinstance(old, Tensor) and isinstance(new, Tensor):
            return torch.lerp(old, new, weight)
        return type(old)(*(torch.lerp(a, b, weight) for a, b in zip(old, new, strict=True)))

    return [between(old, new) for old, new in zip(start, end, strict=True)]


class SummaryRequest(NamedTuple):
    x: Tensor

    def measure(self) -> Summary:
        return MEASURED.summary(*self)


class ProductsRequest(NamedTuple):
    x: Tensor
    other: Tensor
    heads: int

    def measure(self) -> Products:
        return MEASURED.products(*self)


class SoftmaxPoolRequest(NamedTuple):
    x: Tensor
    values: Tensor
    heads: int

    def measure(self) -> Tensor:
        return MEASURED.softmax_pool(*self)


class OverviewRequest(NamedTuple):
    x: Tensor
    size: int

    def measure(self) -> Tensor:
        return MEASURED.overview(*self)


class LoopRequest(NamedTuple):
    x: Tensor
    alpha: Tensor
    beta: Tensor
    steps: int
    eps: float
    stop: Stop | None

    def measure(self) -> LoopStatistics:
        trace = MEASURED.loop(*self._replace(stop=None))
        return LoopStatistics(trace.mean, trace.var, stopping_depth(trace.var, self.stop))

    def replay(self, loop: LoopStatistics) -> Trace:
        def to(depth: Tensor) -> Tensor:
            return norm_affine_replay(self.x, self.alpha, self.beta, loop.mean, loop.var, depth, self.eps)

        depth, part = loop.depth.int(), loop.depth.frac()
        output = to(depth)
        if part.any():
            output = torch.lerp(output, to(loop.depth.ceil().int()), part.to(output.dtype)[:, None, None, None])
        return Trace(output, loop.mean, loop.var, depth)


Request = SummaryRequest | ProductsRequest | SoftmaxPoolRequest | OverviewRequest | LoopRequest
