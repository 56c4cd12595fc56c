"""Keeping a model's statistics, and giving them back to it for a tile or a later frame."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from torch import Tensor, nn

from ...common.errors import LowlightError
from ...kernels import Stop, Trace
from .requests import (
    LoopRequest,
    LoopStatistics,
    OverviewRequest,
    ProductsRequest,
    Request,
    SoftmaxPoolRequest,
    Statistic,
    SummaryRequest,
)
from .source import Products, Source, Summary, statistics_from


class _EndPass(Exception):
    """Ends a forward pass once the last statistic that is wanted has been seen."""


class Replayer(Source):
    """Gives out `statistics` in order, whatever the model asks about."""

    def __init__(self, statistics: Sequence[Statistic] = ()) -> None:
        self.statistics = list(statistics)
        self.count = 0  # of requests so far in this pass
        self._last: int | None = None

    def run(self, model: nn.Module, x: Tensor) -> Tensor:
        self.count = 0
        with statistics_from(self):
            return model(x)

    def run_until(self, model: nn.Module, x: Tensor, count: int) -> None:
        """Run only as much of the model as it takes to see its first `count` requests."""
        self._last = count
        with suppress(_EndPass):
            self.run(model, x)
        self._last = None

    def provide(self, index: int, request: Request) -> Statistic | None:
        return self.statistics[index] if index < len(self.statistics) else None

    def _next(self, request: Request, expected: type) -> Any:
        self.count += 1
        statistic = self.provide(self.count - 1, request)
        if self.count == self._last:
            raise _EndPass
        if not isinstance(statistic, expected):
            raise LowlightError("the model must ask for the same whole-image statistics, in the same order, every time")
        return statistic

    def summary(self, x: Tensor) -> Summary:
        return self._next(SummaryRequest(x), Summary)

    def products(self, a: Tensor, b: Tensor, heads: int = 1) -> Products:
        return self._next(ProductsRequest(a, b, heads), Products)

    def softmax_pool(self, logits: Tensor, values: Tensor, heads: int = 1) -> Tensor:
        return self._next(SoftmaxPoolRequest(logits, values, heads), Tensor)

    def overview(self, x: Tensor, size: int) -> Tensor:
        return self._next(OverviewRequest(x, size), Tensor)

    def loop(self, x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, stop: Stop | None) -> Trace:
        request = LoopRequest(x, alpha, beta, steps, eps, stop)
        return request.replay(self._next(request, LoopStatistics))


class Recorder(Replayer):
    """Measures as usual, and keeps each statistic in `measured`.

    What the model gets is kept in `statistics`. That is the same, or else `adjust(index, request, measured)`.
    """

    def __init__(self, adjust: Callable[[int, Request, Any], Statistic] | None = None) -> None:
        super().__init__()
        self.measured: list[Statistic] = []
        self._adjust = adjust

    @property
    def depths(self) -> list[Tensor]:
        """For each loop, the steps that each image took."""
        return [loop.depth.int() for loop in self.statistics if isinstance(loop, LoopStatistics)]

    def measure(self, request: Request) -> Statistic:
        return request.measure()

    def provide(self, index: int, request: Request) -> Statistic:
        measured = self.measure(request)
        self.measured.append(measured)
        self.statistics.append(self._adjust(index, request, measured) if self._adjust else measured)
        return self.statistics[-1]

    def loop(self, x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, stop: Stop | None) -> Trace:
        request = LoopRequest(x, alpha, beta, steps, eps, stop)
        statistics = self._next(request, LoopStatistics)
        # A replay has no gradient.
        return request.replay(statistics) if self._adjust else Source.loop(self, *request)
