"""Takes cases through their contenders."""

import platform
import re
import time
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from contextlib import closing, suppress
from functools import cache
from importlib.metadata import PackageNotFoundError, version
from importlib.util import find_spec
from pathlib import Path
from typing import Any

import torch

from ..common.errors import LowlightError, unknown
from . import allocator
from .cases import OPENVINO_DEFAULT, OURS, RIVALS, Case, dtype_name
from .entrants import Entrant, Timed, Timing
from .inference_suite import our_precision, runtime_precisions
from .selection import SUITES
from .timing import measure_floors
from .workers import TimedElsewhere, Workers

_COMPILED = ("compile", "onnxruntime", "openvino", OPENVINO_DEFAULT)
# Contenders take turns, so that a machine whose speed drifts treats them alike.
ROUNDS = 3
# Lets the previous contender's threads stop spinning.
PAUSE = 0.05


def describe_machine(device: torch.device) -> dict[str, Any]:
    name, versions = platform.processor(), {}
    with suppress(OSError, IndexError):
        name = re.findall(r"model name\s*: (.*)", Path("/proc/cpuinfo").read_text())[0]
    name = f"{name} ({torch.backends.cpu.get_cpu_capability()})"
    for package in ("lowlight", "torch", "triton", "onnxruntime", "openvino"):
        with suppress(PackageNotFoundError):
            versions[package] = version(package)
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else name
    threads = torch.get_num_threads()
    return {"device": name, "threads": threads, "versions": versions, "allocator": allocator.describe(device)}


def choose_rivals(names: str | None) -> list[str]:
    """By default, all that are installed."""
    if names is None:
        return [
            name for name in RIVALS if name in ("eager", "compile") or (find_spec(name) and find_spec("onnxscript"))
        ]
    for name in names.split(","):
        if name not in (*RIVALS, "none"):
            raise LowlightError(unknown("rival", name, [*RIVALS, "none"]))
    return names.split(",")


def _runtimes(case: Case, rivals: Sequence[str]) -> dict[str, torch.dtype]:
    return runtime_precisions(case, rivals) if case.suite == "inference" else {}


def _entrants(case: Case, rivals: Sequence[str]) -> list[Entrant]:
    names = [name for name in SUITES[case.suite].contenders(case) if name in (*OURS, *rivals)]
    return [(case, name) for name in (*names, *_runtimes(case, rivals))]


def warm_caches(cases: Sequence[Case], rivals: Sequence[str]) -> None:
    for case in cases:
        for entrant in _entrants(case, [name for name in rivals if name == "compile"]):
            Timed(*entrant)


def run_cases(
    cases: Sequence[Case],
    rivals: Sequence[str],
    budget: float,
    jobs: int = 0,
    limit: float | None = None,
    plugins: Sequence[Path] = (),
) -> Iterator[dict[str, Any]]:
    """A result for each case. With `jobs`, that many processes first compile the rivals, within `limit` seconds."""
    deadline = None if limit is None else time.monotonic() + limit
    ahead = [entrant for case in cases for entrant in _entrants(case, rivals) if jobs and entrant[1] in _COMPILED]
    floors = cache(measure_floors)

    def enter(case: Case, name: str) -> Timed | TimedElsewhere:
        if (case, name) in ahead or (name not in OURS and allocator.is_tuned(case.device)):
            return workers.timed((case, name))
        return Timed(case, name)

    with closing(Workers(plugins)) as workers:
        if ahead:
            workers.start(min(jobs, len(ahead)))
            with ThreadPoolExecutor(1) as thread:
                slowest_first = sorted(ahead, key=lambda entrant: -list(SUITES).index(entrant[0].suite))
                compiling = thread.submit(workers.prepare, slowest_first, deadline)
                warm_caches([case for case in cases if case.device.type == "cuda"], [])
                compiling.result()
        for case in cases:
            timed = {name: enter(case, name) for _, name in _entrants(case, rivals)}
            for contender in [*timed.values()] * ROUNDS:
                time.sleep(min(PAUSE, budget) * (case.device.type == "cpu"))
                contender.sample(budget / ROUNDS)
            timings = {name: contender.finish() for name, contender in timed.items()}
            result = _compare(case, timings)
            precisions = _runtimes(case, rivals)
            if case.suite == "inference" and case.dtype and timings["lowlight"].seconds:
                precisions["lowlight"] = our_precision(case)
            for name, dtype in precisions.items():
                result["contenders"][name]["precision"] = dtype_name(dtype)
            work = timings["lowlight"].seconds and SUITES[case.suite].work(case)
            if work and any(work):
                rates = floors(case.device, precisions.get("lowlight", case.dtype or torch.float32), budget / 2)
                floor = max(work.bytes / rates.bytes_per_second, work.macs / rates.macs_per_second)
                result["floor"] = {"kind": "copy" if work.bytes else "arithmetic", "ms": 1000 * floor}
                result["floor"] |= work._asdict() | rates._asdict()
            yield result


def _compare(case: Case, timings: dict[str, Timing]) -> dict[str, Any]:
    ours, contenders = timings["lowlight"], {}
    for name, (seconds, peak, output, error) in timings.items():
        if seconds is None:
            contenders[name] = {"error": error}
            continue
        row: dict[str, Any] = {"ms": 1000 * seconds, "peak_mb": None if peak is None else peak / 1e6}
        if ours.seconds and name != "lowlight":
            row["ratio"] = seconds / ours.seconds
            if output is not None:
                row["difference"] = float(abs(output - ours.output).max())
        contenders[name] = row
    settings = [dtype_name(case.dtype)] if case.dtype else []
    if case.channels_last:
        settings.append("channels_last")
    title = {"suite": case.suite, "case": case.name, "mode": case.mode, "shape": list(case.shape), "settings": settings}
    return title | {"contenders": contenders}
