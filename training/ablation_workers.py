"""Processes that train several runs at once."""

import multiprocessing
import os
import runpy
import signal
import threading
from collections.abc import Sequence
from concurrent.futures import ProcessPoolExecutor
from multiprocessing.sharedctypes import Synchronized
from pathlib import Path

import torch


def worker_pool(count: int, plugins: Sequence[Path]) -> ProcessPoolExecutor:
    """The workers share this process's threads between them, and take the GPUs in turn."""
    context = multiprocessing.get_context("spawn")  # CUDA and OpenMP do not survive a fork
    arguments = (context.Value("i", 0), max(1, torch.get_num_threads() // count), list(plugins))
    return ProcessPoolExecutor(count, context, _prepare, arguments)


def _prepare(started: "Synchronized[int]", threads: int, plugins: list[Path]) -> None:
    with started.get_lock():
        os.environ["LOCAL_RANK"] = str(started.value)
        started.value += 1
    torch.set_num_threads(threads)
    # A worker must not outlive the ablation: it would hold its run's lock against the command that resumes it.
    signal.signal(signal.SIGINT, signal.SIG_DFL)
    threading.Thread(target=_exit_with_parent, daemon=True).start()
    for plugin in plugins:
        runpy.run_path(str(plugin), run_name=plugin.stem)


def _exit_with_parent() -> None:
    if parent := multiprocessing.parent_process():
        parent.join()
        os._exit(1)
