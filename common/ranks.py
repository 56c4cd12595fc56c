"""One job shared among the processes that torchrun starts. It imports torch only if there are several."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import TYPE_CHECKING, NamedTuple, TypeVar

if TYPE_CHECKING:
    from torch import Tensor

Item = TypeVar("Item")


class Ranks(NamedTuple):
    rank: int = 0
    size: int = 1

    def share(self, items: list[Item]) -> list[Item]:
        return items[self.rank :: self.size]

    def gather(self, items: list[Item]) -> list[Item]:
        """Everyone's items. This also waits for everyone, as it must: torchrun ends them all when one fails."""
        if self.size == 1:
            return items
        import torch.distributed as dist

        parts: list[list[Item]] = [[] for _ in range(self.size)]
        dist.all_gather_object(parts, items)
        return [item for part in parts for item in part]

    def total(self, tensor: "Tensor") -> "Tensor":
        """`tensor`, summed in place over all ranks."""
        if self.size > 1:
            import torch.distributed as dist

            dist.all_reduce(tensor)
        return tensor


@contextmanager
def joined_ranks(backend: str = "gloo", timeout: timedelta | None = None) -> Iterator[Ranks]:
    # RANK and WORLD_SIZE alone prove nothing: clusters set them for every program on a node.
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        yield Ranks()
        return
    import torch.distributed as dist

    ours = not dist.is_initialized()
    if ours:
        dist.init_process_group(backend, timeout=timeout)
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size())
    finally:
        if ours:
            dist.destroy_process_group()
