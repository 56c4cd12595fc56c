"""One contender in one case, and its times."""

from collections.abc import Iterator
from contextlib import contextmanager
from statistics import median
from typing import Any, NamedTuple

import torch

from .cases import Case, Run
from .selection import SUITES
from .timing import samples, with_peak_memory

Entrant = tuple[Case, str]
WARM_GPU_CALLS = 5  # a CUDA graph is captured by the fourth, ours and torch.compile's alike
OUT_OF_THE_RUNNING = 1.5  # a variant this much slower than the best is timed no further


class Timing(NamedTuple):
    seconds: float | None = None
    peak_bytes: int | None = None
    output: Any = None  # a model's, as an array
    error: str | None = None


class Timed:
    """A contender's variants, such as its layouts, of which the fastest counts. A failure is a result too."""

    def __init__(self, case: Case, contender: str) -> None:
        self._case, self._error = case, ""
        self._times: dict[Run, list[float]] = {}
        self._firsts: dict[Run, Timing] = {}
        with self._noting_failure():
            if case.device.type == "cuda":
                torch.cuda.set_device(case.device)
            self._times = {run: [] for run in SUITES[case.suite].prepare(case, contender)}

    def sample(self, budget: float) -> None:
        with self._noting_failure():
            for run, times in self._times.items():
                if run not in self._firsts:
                    self._warm(run)
                times += samples(run, self._case.device, budget)
            bar = OUT_OF_THE_RUNNING * min(map(median, self._times.values()), default=0)
            self._times = {run: times for run, times in self._times.items() if median(times) <= bar}

    def finish(self) -> Timing:
        timings = [self._firsts[run]._replace(seconds=median(times)) for run, times in self._times.items()]
        self._times, self._firsts = {}, {}
        return min(timings, key=lambda timing: timing.seconds or 0, default=Timing(error=self._error))

    def _warm(self, run: Run) -> None:
        output, peak = with_peak_memory(run, self._case.device)
        output = output.float().cpu().numpy().copy() if self._case.suite == "inference" else None
        self._firsts[run] = Timing(peak_bytes=peak, output=output)
        for _ in range(WARM_GPU_CALLS * (self._case.device.type == "cuda")):
            run()

    @contextmanager
    def _noting_failure(self) -> Iterator[None]:
        try:
            yield
        except Exception as error:
            self._times, self._error = {}, f"{type(error).__name__}: {' '.join(str(error).split())[:300]}"
