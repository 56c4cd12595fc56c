"""The malloc settings that rivals get on a CPU.

By default glibc returns each large block to the system when it is freed, so PyTorch spends much of a call on page
faults. A benchmark should not count that against it. The settings are read when a process starts and cannot be undone,
so rivals get a process of their own, and lowlight is timed with the allocator that its users have.
"""

import os
import platform
from collections.abc import Iterator
from contextlib import contextmanager

import torch

# Never mmap a block, never shrink the heap, and ask for huge pages as our own kernels do (from glibc 2.35).
TUNABLES = f"glibc.malloc.mmap_max=0:glibc.malloc.trim_threshold={1 << 46}:glibc.malloc.hugetlb=1"


def is_tuned(device: torch.device) -> bool:
    """On a GPU, everyone has PyTorch's caching allocator."""
    return device.type == "cpu" and platform.libc_ver()[0] == "glibc"


def describe(device: torch.device) -> dict[str, str]:
    return {"lowlight": "default", "rivals": f"GLIBC_TUNABLES={TUNABLES}" if is_tuned(device) else "default"}


@contextmanager
def tuned_for_children() -> Iterator[None]:
    """Processes that start inside the block get the settings."""
    before = os.environ.get("GLIBC_TUNABLES", "")
    os.environ["GLIBC_TUNABLES"] = f"{before}:{TUNABLES}".lstrip(":")
    try:
        yield
    finally:
        os.environ["GLIBC_TUNABLES"] = before
