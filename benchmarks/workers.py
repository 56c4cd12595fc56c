"""Processes that prepare rivals, keep them and time them on request. Each has the tuned allocator."""

import multiprocessing
import signal
import time
from collections.abc import Sequence
from contextlib import suppress
from multiprocessing.connection import Connection, wait
from pathlib import Path
from typing import Any

import torch

from ..common.plugins import run_plugin
from .allocator import tuned_for_children
from .entrants import Entrant, Timed, Timing

_SECONDS_TO_EXIT = 0.5  # enough for an idle process to release its semaphores, which Python would report as leaked


class TimedElsewhere:
    """Stands for a `Timed` that another process holds."""

    def __init__(self, entrant: Entrant, pipe: Connection | None) -> None:
        self._entrant, self._pipe = entrant, pipe

    def sample(self, budget: float) -> None:
        self.call("sample", budget)

    def finish(self) -> Timing:
        return self.call("finish") or Timing(error="its process ran out of time, or died")

    def call(self, *message: Any) -> Any:
        """The process's answer, or None if it is gone."""
        with suppress(EOFError, OSError):
            if self._pipe:
                self._pipe.send((self._entrant, *message))
                return self._pipe.recv()
        return None


def _serve(pipe: Connection, threads: int, plugins: Sequence[Path]) -> None:
    signal.signal(signal.SIGINT, signal.SIG_IGN)  # on Ctrl-C the parent ends this process
    torch.set_num_threads(threads)
    for plugin in plugins:
        run_plugin(plugin)
    held = {}
    with suppress(EOFError, ConnectionError):  # the parent has finished
        while True:
            entrant, method, *arguments = pipe.recv()
            if method == "prepare":
                held[entrant] = Timed(*entrant)
            answer = None if method == "prepare" else getattr(held[entrant], method)(*arguments)
            if method != "sample":
                torch.cuda.empty_cache()
            pipe.send(answer)


class Workers:
    def __init__(self, plugins: Sequence[Path] = ()) -> None:
        self._plugins = plugins
        self._processes: dict[Any, Any] = {}
        self._holders: dict[Entrant, Any] = {}

    def start(self, count: int) -> None:
        context = multiprocessing.get_context("spawn")
        for _ in range(count):
            ours, theirs = context.Pipe()
            process = context.Process(target=_serve, args=(theirs, torch.get_num_threads(), self._plugins))
            with tuned_for_children():
                process.start()
            self._processes[ours] = process
            theirs.close()

    def prepare(self, entrants: Sequence[Entrant], deadline: float | None) -> None:
        """Prepare `entrants` side by side. A process that is busy at `deadline`, on the monotonic clock, is ended."""
        self._holders |= dict.fromkeys(entrants)
        waiting, idle = list(entrants), list(self._processes)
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
            self._end(pipe)

    def timed(self, entrant: Entrant) -> TimedElsewhere:
        """An entrant that `prepare` was not given is prepared now, in a new process if none is left."""
        if entrant in self._holders:
            return TimedElsewhere(entrant, self._holders[entrant])
        for pipe in list(self._processes):
            if pipe.poll():  # an idle process says nothing, so this one has died, perhaps for lack of memory
                self._end(pipe)
        if not self._processes:
            self.start(1)
        timed = TimedElsewhere(entrant, next(iter(self._processes)))
        timed.call("prepare")
        return timed

    def close(self) -> None:
        for pipe in self._processes:
            pipe.close()
        deadline = time.monotonic() + _SECONDS_TO_EXIT
        for pipe, process in list(self._processes.items()):
            process.join(max(0, deadline - time.monotonic()))
            self._end(pipe)

    def _end(self, pipe: Any) -> None:
        process = self._processes.pop(pipe)
        process.kill()
        process.join()
