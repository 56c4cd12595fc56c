"""One contender in one case: prepared here or in another process, and timed when nothing else runs."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from multiprocessing.connection import Connection, wait
from typing import Any, NamedTuple

import torch

from .cases import Case, Run
from .selection import SUITES
from .timing import median_seconds, with_peak_memory

Entrant = tuple[Case, str]


class Timing(NamedTuple):
    seconds: float | None = None
    peak_bytes: int | None = None
    output: Any = None  # a model's, as an array
    error: str | None = None


def _failure(error: Exception) -> Timing:
    return Timing(error=f"{type(error).__name__}: {' '.join(str(error).split())[:300]}")


def prepare(case: Case, contender: str) -> list[Run] | Timing:
    """The contender's variants, such as its layouts, or why there are none."""
    try:
        if case.device.type == "cuda":
            torch.cuda.set_device(case.device)
        return SUITES[case.suite].prepare(case, contender)
    except Exception as error:  # a contender that fails is a result, and must not cost the others theirs
        return _failure(error)


def fastest(case: Case, runs: list[Run] | Timing, budget: float) -> Timing:
    if isinstance(runs, Timing):
        return runs
    timings = []
    try:
        for run in runs:
            output, peak = with_peak_memory(run, case.device)
            output = output.float().cpu().numpy().copy() if case.suite == "inference" else None
            timings.append(Timing(median_seconds(run, case.device, budget), peak, output))
    except Exception as error:
        return _failure(error)
    return min(timings, key=lambda timing: timing.seconds or 0.0)


def _serve(pipe: Connection, threads: int) -> None:
    torch.set_num_threads(threads)
    prepared = {}
    while True:
        entrant, budget = pipe.recv()
        if budget is None:
            prepared[entrant] = prepare(*entrant)
            pipe.send(None)
        else:
            pipe.send(fastest(entrant[0], prepared.pop(entrant), budget))
        torch.cuda.empty_cache()


class Compilers:
    """Processes that prepare entrants side by side and keep them, so that none has to be traced a second time."""

    def __init__(self) -> None:
        self.processes: dict[Any, Any] = {}
        self._holders: dict[Entrant, Any] = {}

    def start(self, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        for _ in range(count):
            ours, theirs = context.Pipe()
            self.processes[ours] = context.Process(target=_serve, args=(theirs, torch.get_num_threads()))
            self.processes[ours].start()
            theirs.close()

    def prepare(self, entrants: Sequence[Entrant], deadline: float | None) -> None:
        """A process that is still busy at `deadline`, on the monotonic clock, is ended."""
        waiting, idle = list(entrants), list(self.processes)
        busy: dict[Any, Entrant] = {}
        while busy or (waiting and idle):
            while waiting and idle:
                pipe = idle.pop()
                busy[pipe] = waiting.pop(0)
                pipe.send((busy[pipe], None))
            finished: list[Any] = wait(list(busy), None if deadline is None else max(0, deadline - time.monotonic()))
            if not finished:
                break
            for pipe in finished:
                entrant = busy.pop(pipe)
                try:
                    pipe.recv()
                except (EOFError, OSError):
                    continue
                self._holders[entrant] = pipe
                idle.append(pipe)
        for pipe in busy:
            self.processes[pipe].kill()

    def time(self, entrant: Entrant, budget: float) -> Timing:
        try:
            self._holders[entrant].send((entrant, budget))
            return self._holders[entrant].recv()
        except (KeyError, EOFError, OSError):
            return Timing(error="its process ran out of time, or died")


@contextmanager
def compilers(count: int) -> Iterator[Compilers]:
    pool = Compilers()
    try:
        pool.start(count)
        yield pool
    finally:
        for process in pool.processes.values():
            process.kill()
            process.join()
