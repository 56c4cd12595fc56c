"""Memory for large outputs on a CPU.

malloc returns a large block to the system when it is freed, and faulting it in again takes longer than a kernel does.
So large outputs get huge pages, and a freed block waits for the next output of its size.
"""

import mmap
import sys
import weakref
from contextlib import suppress

import torch

SMALLEST = 16 << 20  # malloc recycles smaller blocks well enough
_MOST_IDLE = 1 << 30

_idle: dict[int, list[mmap.mmap]] = {}


def storage(size: int) -> torch.UntypedStorage:
    """`size` uninitialised bytes."""
    if sys.platform != "linux":
        return torch.UntypedStorage(size, device="cpu")
    try:
        block = _idle[size].pop()
    except LookupError:
        release_idle()  # so that the blocks held never add up to more than were once in use together
        block = mmap.mmap(-1, size, flags=mmap.MAP_PRIVATE)
        with suppress(OSError):  # a kernel without huge pages
            block.madvise(mmap.MADV_HUGEPAGE)
    loan = memoryview(block)
    weakref.finalize(loan, _take_back, block)
    return torch.frombuffer(loan, dtype=torch.uint8).untyped_storage()


def release_idle() -> None:
    """Return the waiting blocks to the system."""
    _idle.clear()


def _take_back(block: mmap.mmap) -> None:
    if len(block) + sum(size * len(blocks) for size, blocks in _idle.copy().items()) <= _MOST_IDLE:
        with suppress(OSError):
            block.madvise(mmap.MADV_FREE)  # the system may reclaim the pages if it runs short
        _idle.setdefault(len(block), []).append(block)
