"""Memory for large outputs on a CPU.

malloc returns a large block to the system when it is freed, and faulting it in again takes longer than a kernel does.
So large outputs get huge pages, and a freed block waits for the next output of its size.
"""

import mmap
import os
import sys
import threading
import weakref
from contextlib import suppress

import torch

HUGE_PAGE = 2 << 20  # smaller outputs are left to malloc
_MEMORY = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE") if sys.platform == "linux" else 0
_MOST_IDLE = min(3 << 30, _MEMORY // 8)
# A network asks for several sizes in turn, so it needs somewhat more than it ever uses at once.
_HELD_OVER_PEAK, _ALWAYS_HELD = 1.5, 32 << 20


class _Pool:
    def __init__(self) -> None:
        # Re-entrant, since the garbage collector may hand a block back at any point.
        self.lock = threading.RLock()
        self.idle: dict[int, mmap.mmap] = {}  # oldest first
        self.lent = self.peak = 0

    def lend(self, length: int) -> mmap.mmap:
        with self.lock:
            self.lent += length
            self.peak = max(self.peak, self.lent)
            for key, block in reversed(self.idle.copy().items()):
                if len(block) == length and self.idle.pop(key, None) is not None:
                    return block
            self._shrink(int(_HELD_OVER_PEAK * self.peak) + _ALWAYS_HELD - self.lent)
        try:
            block = mmap.mmap(-1, length, flags=mmap.MAP_PRIVATE)
        except OSError:
            with self.lock:
                self.lent -= length
                self.peak = self.lent
            raise
        with suppress(OSError):  # a kernel without huge pages
            block.madvise(mmap.MADV_HUGEPAGE)
        return block

    def take_back(self, block: mmap.mmap) -> None:
        with self.lock:
            self.lent -= len(block)
            self.idle[id(block)] = block
            self._shrink(_MOST_IDLE)

    def _shrink(self, allowed: int) -> None:
        idle = self.idle.copy()
        excess = sum(map(len, idle.values())) - allowed
        for key, block in idle.items():
            if excess <= 0:
                break
            excess -= len(block)
            self.idle.pop(key, None)


_pool = _Pool()
if sys.platform == "linux":
    os.register_at_fork(after_in_child=lambda: setattr(_pool, "lock", threading.RLock()))


def storage(size: int) -> torch.UntypedStorage:
    """`size` uninitialised bytes."""
    if sys.platform != "linux":
        return torch.UntypedStorage(size, device="cpu")
    block = _pool.lend(size + -size % HUGE_PAGE)
    loan = memoryview(block)[:size]
    weakref.finalize(loan, _pool.take_back, block)
    return torch.frombuffer(loan, dtype=torch.uint8).untyped_storage()


def release_idle() -> None:
    """Return the waiting blocks to the system."""
    with _pool.lock:
        _pool.idle.clear()
        _pool.peak = _pool.lent
