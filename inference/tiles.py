"""Cutting an image into tiles, and answering a tile's questions on behalf of the whole image."""

import math
from collections.abc import Sequence
from itertools import pairwise, product
from typing import NamedTuple

import torch
from einops import rearrange
from torch import Tensor, nn

from ..blocks.statistics import MEASURED, Summary, area_weights, linear_weights
from ..kernels import norm_affine_replay
from .answers import Answer, Answering, Loop, LoopQuestion, Overview, OverviewQuestion, Question, stopping_depth
from .canvas import Region

# Pixels that stand for the whole image in the normalise-affine loop.
LOOP_SAMPLES = 1 << 18


class Span(NamedTuple):
    """A tile along one axis: it runs on `start:stop` and answers for `first:last`, of an image `length` long.

    All five count the padding that the model adds to the image, which is `padding` long.
    """

    start: int
    first: int
    last: int
    stop: int
    length: int
    padding: int = 0

    @property
    def window(self) -> slice:
        return slice(self.start, self.stop)

    @property
    def core(self) -> slice:
        return slice(self.first, self.last)

    @property
    def inner(self) -> slice:
        """The core, counted from the window's start."""
        return slice(self.first - self.start, self.last - self.start)

    def unpadded(self) -> "Span":
        return Span(*(min(position, self.length - self.padding) for position in self[:5]))

    def resized(self, size: int) -> "Span":
        """The same span on a layer where the window is `size` long."""
        return Span(*(position * size // (self.stop - self.start) for position in self))


class Tile(NamedTuple):
    rows: Span
    columns: Span

    @property
    def window(self) -> Region:
        return self.rows.window, self.columns.window

    @property
    def core(self) -> Region:
        return self.rows.core, self.columns.core

    @property
    def share(self) -> float:
        return math.prod((span.last - span.first) / span.length for span in self)

    def inner(self, x: Tensor) -> Tensor:
        return x[:, :, self.rows.inner, self.columns.inner]

    def on(self, x: Tensor) -> "Tile":
        return Tile(self.rows.resized(x.shape[2]), self.columns.resized(x.shape[3]))


def round_up(value: int, multiple: int) -> int:
    return -(-value // multiple) * multiple


def cut(height: int, width: int, side: int, margin: int, multiple: int) -> list[Tile]:
    """Even tiles of about `side` squared pixels at most, margins included, on the grid that the model's strides set."""
    margin = round_up(margin, multiple)
    # A strip that is thinner than a tile gets longer tiles.
    tall, wide = (max(side, side * side // across) for across in (width, height))
    rows, columns = _spans(height, tall, margin, multiple), _spans(width, wide, margin, multiple)
    return [Tile(*spans) for spans in product(rows, columns)]


def _spans(length: int, side: int, margin: int, multiple: int) -> list[Span]:
    padding = -length % multiple
    length += padding
    # The tiles at the two ends need a margin on one side only, so their cores are longer.
    between = length - 2 * margin
    count = max(1, math.ceil(between / max(side - 2 * margin, multiple)))
    cuts = [margin + round_up(between * index // count, multiple) for index in range(1, count)]
    return [
        Span(max(0, first - margin), first, last, min(length, last + margin), length, padding)
        for first, last in pairwise(sorted({0, *cuts, length}))
    ]


class InTile(Answering):
    """Replays answers to one tile after another."""

    tile: Tile

    def spread(self, grid: Tensor, like: Tensor) -> Tensor:
        rows, columns = self.tile.on(like)
        grid = grid.float()
        down = linear_weights(grid.shape[2], rows.length, grid, rows.window)
        return down @ (grid @ linear_weights(grid.shape[3], columns.length, grid, columns.window).T)

    def run_tile(self, model: nn.Module, tile: Tile, x: Tensor) -> Tensor:
        self.tile = tile
        return self.run(model, x)


class Gathering(InTile):
    """Also collects, from each tile's core, what the answers from number `known` on should have been."""

    def __init__(self, answers: Sequence[Answer], known: int) -> None:
        super().__init__(answers)
        self._known = known
        self._totals: dict[int, _SummaryTotal | _OverviewTotal | _LoopSample] = {}

    def answer(self, index: int, question: Question) -> Answer | None:
        if index >= self._known:
            if index not in self._totals:
                self._totals[index] = _total_for(question)
            if question.x is self.input and isinstance(question, OverviewQuestion):
                tile = Tile(*(span.unpadded() for span in self.tile))
            else:
                tile = self.tile.on(question.x)
            self._totals[index].add(question, tile)  # type: ignore[arg-type]
        return super().answer(index, question)

    def gathered(self) -> list[Answer]:
        return self.answers[: self._known] + [total.result() for total in self._totals.values()]


class _SummaryTotal:
    def __init__(self) -> None:
        self._parts: list[Summary] = []
        self._shares: list[float] = []

    def add(self, question: Question, tile: Tile) -> None:
        self._parts.append(MEASURED.summary(tile.inner(question.x)))
        self._shares.append(tile.share)

    def result(self) -> Summary:
        means, variances, maxima = (torch.stack(values, -1) for values in zip(*self._parts, strict=True))
        shares = means.new_tensor(self._shares)
        mean = (means * shares).sum(-1)
        return Summary(mean, ((variances + (means - mean[..., None]) ** 2) * shares).sum(-1), maxima.amax(-1))


class _OverviewTotal:
    def __init__(self) -> None:
        self._grid = torch.zeros(())

    def add(self, question: OverviewQuestion, tile: Tile) -> None:
        x = tile.inner(question.x).float()
        down, across = (area_weights(question.size, span.length, x, span.core) for span in tile)
        self._grid = self._grid + down @ x @ across.T

    def result(self) -> Overview:
        return Overview(self._grid)


class _LoopSample:
    """The loop is pointwise apart from its statistics, so a weighted sample of pixels gives all its steps at once.

    Each step favours the pixels with a large alpha, until a few of them hold most of the variance. An even sample
    would miss those, so pixels are drawn by how much they weigh in the tile's own run of the loop.
    """

    def __init__(self) -> None:
        self._maps: list[Tensor] = []
        self._weights: list[Tensor] = []

    def add(self, question: LoopQuestion, tile: Tile) -> None:
        x, alpha, beta, self._steps, self._eps, self._stop = question
        last = MEASURED.loop(x, alpha, beta, self._steps, self._eps, None).output
        importance = tile.inner(1 + _surprise(x.clone()) + _surprise(last))
        width, importance = importance.shape[3], importance.flatten().double()
        count = math.ceil(LOOP_SAMPLES * tile.share)
        if count >= len(importance):
            drawn, weight = torch.arange(len(importance), device=x.device), torch.ones_like(importance)
        else:
            running = importance.cumsum(0)
            marks = (torch.arange(count, device=x.device, dtype=torch.float64) + 0.5) * (running[-1] / count)
            drawn = torch.searchsorted(running, marks).clamp_(max=len(importance) - 1)
            weight = 1 / importance[drawn]
        rows, columns = drawn // width + tile.rows.inner.start, drawn % width + tile.columns.inner.start
        places = rows * x.shape[3] + columns
        self._maps.append(torch.stack([values[0].flatten(1).index_select(1, places) for values in (x, alpha, beta)]))
        self._weights.append((weight * (tile.share / weight.sum())).float())

    def result(self) -> Loop:
        x, alpha, beta = rearrange(torch.cat(self._maps, 2), "map c sample -> map 1 c 1 sample")
        weight, one_step = torch.cat(self._weights), torch.ones(1, dtype=torch.int32, device=x.device)
        means, variances = [], []
        for _ in range(self._steps):
            mean = (weight * x).sum(3, keepdim=True)
            means.append(rearrange(mean, "1 c 1 1 -> 1 1 c"))
            variances.append(rearrange((x - mean).square_().mul_(weight).sum(3), "1 c 1 -> 1 1 c"))
            x = norm_affine_replay(x, alpha, beta, means[-1], variances[-1], one_step, self._eps)
        var = torch.cat(variances, 1)
        return Loop(torch.cat(means, 1), var, stopping_depth(var, self._stop))


def _surprise(x: Tensor) -> Tensor:
    """Each pixel's squared distance from the mean, in variances, averaged over channels. `x` is used up."""
    summary = MEASURED.summary(x)
    return torch.einsum("nchw,ncij->nhw", x.sub_(summary.mean).square_(), 1 / (x.shape[1] * summary.var + 1e-12))[
        :, None
    ]


def _total_for(question: Question) -> _SummaryTotal | _OverviewTotal | _LoopSample:
    if isinstance(question, LoopQuestion):
        return _LoopSample()
    return _OverviewTotal() if isinstance(question, OverviewQuestion) else _SummaryTotal()
