"""What a model asks about the whole image, kept so that it can be given again to a tile or a later frame."""

from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..blocks.statistics import MEASURED, Source, Summary, statistics_from
from ..common.errors import LowlightError
from ..kernels import Stop, Trace, norm_affine_replay, norm_affine_trace


class Overview(NamedTuple):
    grid: Tensor


class Loop(NamedTuple):
    """The statistics of every step, (N, steps, C), also past the stop, so that two of these can be blended.

    `depth`, (N,), is fractional after a blend.
    """

    mean: Tensor
    var: Tensor
    depth: Tensor


Answer = Summary | Overview | Loop


def stopping_depth(var: Tensor, stop: Stop | None) -> Tensor:
    """The steps that the loop takes, given the variance before each."""
    steps = var.shape[1]
    if stop is None or stop.patience >= steps:
        return var.new_full((len(var),), steps)
    calm = torch.sigmoid(var @ stop.weight.to(var) + stop.bias).diff().abs() < stop.threshold
    going = ~calm.unfold(1, stop.patience, 1).all(2)
    return (stop.patience + going.cumprod(1).sum(1)).to(var.dtype)


def blend(start: Sequence[Answer], end: Sequence[Answer], weight: float) -> list[Answer]:
    return [
        type(old)(*(torch.lerp(a, b, weight) for a, b in zip(old, new, strict=True)))
        for old, new in zip(start, end, strict=True)
    ]


class _Enough(Exception):
    """Ends a forward pass once the last statistic that is wanted has been seen."""


class Answering(Source):
    """Numbers the model's questions, and hands each to `answer`. As it stands, it replays `answers` in order."""

    def __init__(self, answers: Sequence[Answer] = ()) -> None:
        self.answers = list(answers)
        self.input: Tensor | None = None
        self._asked = 0
        self._last: int | None = None

    def run(self, model: nn.Module, x: Tensor) -> Tensor:
        self._asked, self.input = 0, x
        try:
            with statistics_from(self):
                return model(x)
        finally:
            self.input = None

    def run_until(self, model: nn.Module, x: Tensor, questions: int) -> None:
        """Run only as much of the model as it takes to see its first `questions` questions."""
        self._last = questions
        with suppress(_Enough):
            self.run(model, x)
        self._last = None

    def answer(self, index: int, question: "Question") -> Answer | None:
        return self.answers[index] if index < len(self.answers) else None

    def _ask(self, question: "Question") -> Any:
        self._asked += 1
        answer = self.answer(self._asked - 1, question)
        if self._asked == self._last:
            raise _Enough
        if not isinstance(answer, question.answered_by):
            raise LowlightError("the model must ask for the same whole-image statistics, in the same order, every time")
        return answer

    def summary(self, x: Tensor) -> Summary:
        return self._ask(SummaryQuestion(x))

    def overview(self, x: Tensor, size: int) -> Tensor:
        return self._ask(OverviewQuestion(x, size)).grid

    def loop(self, x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, stop: Stop | None) -> Trace:
        question = LoopQuestion(x, alpha, beta, steps, eps, stop)
        return question.replay(self._ask(question))


class Measuring(Answering):
    """Measures each answer on the tensor in hand, passes it through `amend`, and keeps both."""

    def __init__(self, amend: Callable[[int, "Question", Any], Answer] | None = None) -> None:
        super().__init__()
        self.measured: list[Answer] = []
        self._amend = amend

    def answer(self, index: int, question: "Question") -> Answer:
        measured = question.measure()
        self.measured.append(measured)
        self.answers.append(self._amend(index, question, measured) if self._amend else measured)
        return self.answers[-1]


class SummaryQuestion(NamedTuple):
    x: Tensor

    @property
    def answered_by(self) -> type:
        return Summary

    def measure(self) -> Summary:
        return MEASURED.summary(self.x)


class OverviewQuestion(NamedTuple):
    x: Tensor
    size: int

    @property
    def answered_by(self) -> type:
        return Overview

    def measure(self) -> Overview:
        return Overview(MEASURED.overview(self.x, self.size))


class LoopQuestion(NamedTuple):
    x: Tensor
    alpha: Tensor
    beta: Tensor
    steps: int
    eps: float
    stop: Stop | None

    @property
    def answered_by(self) -> type:
        return Loop

    def measure(self) -> Loop:
        trace = norm_affine_trace(self.x, self.alpha, self.beta, self.steps, self.eps)
        return Loop(trace.mean, trace.var, stopping_depth(trace.var, self.stop))

    def replay(self, loop: Loop) -> Trace:
        def to(depth: Tensor) -> Tensor:
            return norm_affine_replay(self.x, self.alpha, self.beta, loop.mean, loop.var, depth, self.eps)

        depth, part = loop.depth.int(), loop.depth.frac()
        output = to(depth)
        if part.any():
            output = torch.lerp(output, to(loop.depth.ceil().int()), part.to(output.dtype)[:, None, None, None])
        return Trace(output, loop.mean, loop.var, depth)


Question = SummaryQuestion | OverviewQuestion | LoopQuestion
