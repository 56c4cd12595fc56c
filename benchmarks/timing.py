"""Time, peak memory and the machine's floors."""

import gc
import re
import sys
import time
from pathlib import Path
from typing import Any, NamedTuple

import torch

from ..common.torch_internals import onednn_convolve, onednn_pack
from ..fastpath import heap
from ..kernels import memory
from .cases import Run

LONG_CALL = 1.0  # seconds; a call this long is not worth repeating to warm up


class Floors(NamedTuple):
    bytes_per_second: float  # read plus written, in a large copy
    macs_per_second: float  # in a large matrix product


def _clock(device: torch.device) -> float:
    if device.type == "cuda":
        torch.cuda.synchronize(device)
    return time.perf_counter()


def _sample(run: Run, device: torch.device, calls: int) -> float:
    start = _clock(device)
    for _ in range(calls):
        run()
    return (_clock(device) - start) / calls


def samples(run: Run, device: torch.device, budget: float) -> list[float]:
    """The seconds of one call, measured again and again for about `budget` seconds, and at least once."""
    first = _sample(run, device, 1)  # finds the caches and the allocator as another contender left them
    if first > max(budget, LONG_CALL):
        return [first]
    calls = max(1, int(budget / 10 / first))
    times: list[float] = []
    while sum(times) * calls < budget:
        times.append(_sample(run, device, calls))
    return times


def _resident(field: str) -> int:
    return 1024 * int(re.findall(rf"{field}:\s*(\d+)", Path("/proc/self/status").read_text())[0])


def with_peak_memory(run: Run, device: torch.device) -> tuple[Any, int | None]:
    """One call's result, and the bytes that it needs beyond its inputs; None where the system does not tell."""
    gc.collect()
    if device.type == "cuda":
        torch.cuda.reset_peak_memory_stats(device)
        before = torch.cuda.memory_allocated(device)
        return run(), torch.cuda.max_memory_allocated(device) - before
    if sys.platform != "linux":
        return run(), None
    memory.release_idle()
    heap.trim()  # or the call would reuse the freed blocks that a tuned allocator keeps, and seem to need nothing
    try:
        Path("/proc/self/clear_refs").write_text("5")  # resets the high-water mark
    except OSError:
        return run(), None
    before = _resident("VmRSS")
    return run(), max(0, _resident("VmHWM") - before)


def measure_floors(device: torch.device, dtype: torch.dtype, budget: float) -> Floors:
    def best(run: Run) -> float:
        run()
        return min(samples(run, device, budget))

    source = torch.ones(1 << (28 if device.type == "cuda" else 26), device=device)
    target = torch.empty_like(source)
    side = 4096 if device.type == "cuda" else 1024
    matrix = torch.rand(side, side, device=device, dtype=dtype)
    copying = best(lambda: torch.mul(source, 1.0, out=target))
    copying = min(copying, best(lambda: target.copy_(source)))
    multiplying = best(lambda: matrix @ matrix)
    # The same product as a convolution goes to another library, which may be the faster one.
    image, weight = matrix[None, None].permute(0, 3, 1, 2), matrix[:, :, None, None]
    if image.is_cpu and dtype == torch.float32 and torch.backends.mkldnn.is_available():
        packed = onednn_pack(weight, 1, 1, image.shape)
        multiplying = min(multiplying, best(lambda: onednn_convolve(image, packed, None, 1, 1, "none", 0)))
    elif image.is_cuda:  # in float32, cuDNN uses the tensor cores and a matrix product does not
        multiplying = min(multiplying, best(lambda: torch.conv2d(image, weight)))
    return Floors(2 * source.nbytes / copying, side**3 / multiplying)
