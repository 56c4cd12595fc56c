"""Memory for large outputs on a CPU.

malloc returns a large block to the system when it is freed, and faulting it in again takes longer than a kernel does.
So large outputs get huge pages, and a freed block waits for the next output of its size.
"""

import mmap
import sys
import weakref
from contextlib import suppress

import torch

HUGE_PAGE = 2 << 20  # smaller outputs are left to malloc
_MOST_IDLE = 1 << 30
_MOST_IDLE_OF_OTHER_SIZES = 64 << 20

_idle: dict[int, list[mmap.mmap]] = {}


def storage(size: int) -> torch.UntypedStorage:
    """`size` uninitialised bytes."""
    if sys.platform != "linux":
        return torch.UntypedStorage(size, device="cpu")
    length = size + -size % HUGE_PAGE
    try:
        block = _idle[length].pop()
    except LookupError:
        if _idle_bytes() > _MOST_IDLE_OF_OTHER_SIZES:
            release_idle()
        block = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):  # a kernel without huge pages
            block.madvise(mmap.MADV_HUGEPAGE)
    loan = memoryview(block)[:size]
    weakref.finalize(loan, _take_back, block)
    return torch.frombuffer(loan, dtype=torch.uint8).untyped_storage()


def release_idle() -> None:
    """Return the waiting blocks to the system."""
    _idle.clear()


def _idle_bytes() -> int:
    return sum(size * len(blocks) for size, blocks in _idle.copy().items())


def _take_back(block: mmap.mmap) -> None:
    if len(block) + _idle_bytes() <= _MOST_IDLE:
        _idle.setdefault(len(block), []).append(block)
