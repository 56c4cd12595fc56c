"""One job shared among the processes that torchrun starts."""

import os
from collections.abc import Iterator
from contextlib import contextmanager
from datetime import timedelta
from typing import NamedTuple, TypeVar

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


@contextmanager
def joined_ranks() -> Iterator[Ranks]:
    # RANK and WORLD_SIZE alone prove nothing: clusters set them for every program on a node.
    if "TORCHELASTIC_RUN_ID" not in os.environ or os.environ.get("WORLD_SIZE", "1") == "1":
        yield Ranks()
        return
    import torch.distributed as dist

    dist.init_process_group("gloo", timeout=timedelta(days=7))  # one rank may get a much longer video than another
    try:
        yield Ranks(dist.get_rank(), dist.get_world_size())
    finally:
        dist.destroy_process_group()
