"""Patches for each step. They depend on the seed, the step and the rank alone, which is what makes resuming exact."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cached_property, lru_cache

import numpy as np
import torch
from torch import Tensor
from torch.utils.data import DataLoader, Dataset

from ..common.errors import LowlightError
from ..common.ranks import Ranks
from ..data import Sample
from ..models.schema import Augment, Train
from .crops import DRAWS, PhotoPool
from .dataset import read_sample

CPU = torch.device("cpu")


def batch_and_patch(config: Train, step: int) -> tuple[int, tuple[int, int]]:
    phase = config.finish if config.finish and step >= config.steps * (1 - config.finish.share) else config
    return phase.batch, (phase.patch, phase.patch) if isinstance(phase.patch, int) else (phase.patch[0], phase.patch[1])


@lru_cache(maxsize=8)
def _epoch_order(seed: int, stream: int, epoch: int, count: int) -> np.ndarray:
    return np.random.default_rng([seed, stream, 0, epoch]).permutation(count)


@dataclass
class Picker(Dataset[Tensor | str]):
    """Chooses the samples and crops that make up `share` of each step; indexed by step, it reads and cuts them."""

    samples: Sequence[Sample]
    config: Train
    ranks: Ranks
    synthetic_share: float
    for_synthesis: bool

    @cached_property
    def augment(self) -> Augment:
        """Photos for synthetic pairs are not taken whole: there are few, and a model would learn them by heart."""
        return self.config.augment.model_copy(update={"whole": 0.0} if self.for_synthesis else {})

    def count(self, step: int) -> int:
        total = batch_and_patch(self.config, step)[0] * self.config.accumulate
        synthetic = round(total * self.synthetic_share)
        return synthetic if self.for_synthesis else total - synthetic

    def pick(self, step: int) -> tuple[np.ndarray, np.ndarray]:
        count, seed, stream = self.count(step), self.config.seed, int(self.for_synthesis)
        mine = slice(self.ranks.rank * count, (self.ranks.rank + 1) * count)
        everyone = count * self.ranks.size
        places = (divmod(step * everyone + slot, len(self.samples)) for slot in range(everyone)[mine])
        chosen = [_epoch_order(seed, stream, epoch, len(self.samples))[index] for epoch, index in places]
        draws = np.random.default_rng([seed, stream, 1, step]).random((everyone, DRAWS))
        return np.array(chosen, np.int64), draws[mine]

    def __getitem__(self, step: int) -> Tensor | str:
        patch, patches = batch_and_patch(self.config, step)[1], []
        try:
            for index, draws in zip(*self.pick(step), strict=True):
                pool = PhotoPool([self.samples[index]], CPU, self.config.augment.resize)
                patches.append(pool.gather(pool.plan(np.array([0]), draws[None], patch, self.augment), patch[0]))
        except LowlightError as error:
            return str(error)  # raised in a worker, it would reach the user wrapped in a traceback
        return torch.cat(patches, 1) if patches else torch.empty(0)


class Feed:
    """Keeps the photos on the device if they fit in `train.memory_gb`, and reads them in workers otherwise.

    `fetch` is the host's part of a step and `patches` the device's, which a CUDA graph can capture.
    """

    def __init__(self, picker: Picker, device: torch.device, first_step: int) -> None:
        self.picker = picker
        self.pool = PhotoPool(picker.samples, device, picker.config.augment.resize) if _fits(picker, device) else None
        self._stream: Iterator[Tensor | str] | None = None
        if self.pool is None:
            workers = picker.config.workers
            loader = DataLoader(
                picker,
                batch_size=None,
                sampler=range(first_step, picker.config.steps),
                num_workers=workers,
                multiprocessing_context="spawn" if workers else None,
                pin_memory=device.type == "cuda",
            )
            self._stream = iter(loader)

    def fetch(self, step: int) -> Tensor:
        config = self.picker.config
        if self.pool is not None:
            return self.pool.plan(*self.picker.pick(step), batch_and_patch(config, step)[1], self.picker.augment)
        assert self._stream is not None
        fetched = next(self._stream)
        if isinstance(fetched, str):
            raise LowlightError(fetched)
        return fetched

    def patches(self, fetched: Tensor, height: int) -> Tensor:
        return fetched if self.pool is None else self.pool.gather(fetched, height)


def _fits(picker: Picker, device: torch.device) -> bool:
    probes = picker.samples[:: max(1, len(picker.samples) // 8)]
    size = picker.config.augment.resize
    each = np.mean([sum(image.nbytes for image in read_sample(sample, size)) for sample in probes])
    room = picker.config.memory_gb * 2**30
    if device.type == "cuda":
        room = min(room, torch.cuda.mem_get_info(device)[0] / 3)
    return bool(each * len(picker.samples) <= room)
