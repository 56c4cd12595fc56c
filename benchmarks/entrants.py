"""One contender in one case: prepared here or in another process, and timed when nothing else runs."""

import multiprocessing
import time
from collections.abc import Iterator, Sequence
from contextlib import contextmanager, suppress
from multiprocessing.connection import Connection, wait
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


class TimedElsewhere:
    """Stands for a `Timed` that another process holds."""

    def __init__(self, entrant: Entrant, pipe: Connection | None) -> None:
        self._entrant, self._pipe = entrant, pipe

    def sample(self, budget: float) -> None:
        self._call("sample", budget)

    def finish(self) -> Timing:
        return self._call("finish") or Timing(error="its process ran out of time, or died")

    def _call(self, *message: Any) -> Any:
        with suppress(EOFError, OSError):
            if self._pipe:
                self._pipe.send((self._entrant, *message))
                return self._pipe.recv()
        return None


def _serve(pipe: Connection, threads: int) -> None:
    torch.set_num_threads(threads)
    held = {}
    while True:
        entrant, method, *arguments = pipe.recv()
        if method == "prepare":
            held[entrant] = Timed(*entrant)
        answer = None if method == "prepare" else getattr(held[entrant], method)(*arguments)
        if method != "sample":
            torch.cuda.empty_cache()
        pipe.send(answer)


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
                pipe.send((busy[pipe], "prepare"))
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

    def timed(self, entrant: Entrant) -> TimedElsewhere:
        return TimedElsewhere(entrant, self._holders.get(entrant))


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
