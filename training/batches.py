"""A step's (inputs, references): real pairs, synthetic ones, or a mixture."""

from collections.abc import Sequence

import numpy as np
import torch
from torch import Tensor

from ..common.ranks import Ranks
from .dataset import Splits
from .overlays import add_overlays
from .patches import MIXUP, PatchDataset, PatchLoader
from .stages import Stage
from .synthetic import LowLightDegradation


class BatchLoader:
    def __init__(self, splits: Splits, stage: Stage, ranks: Ranks, device: torch.device, first_step: int) -> None:
        self.stage, self.config, self.ranks = stage, stage.config, ranks
        synthetic = self.config.augment.synthetic if splits.photos else None
        share = 0.0 if synthetic is None else synthetic.share if splits.paired else 1.0
        self.degradation = None if synthetic is None else LowLightDegradation(synthetic).to(device)
        samples, chances = splits.weighted(self.config.data_weights)
        real = PatchDataset(samples, stage, ranks, share, for_synthesis=False, chances=chances)
        photos = PatchDataset(splits.photos, stage, ranks, share, for_synthesis=True)
        batches = [batch for batch, _ in stage.sizes(first_step)]
        used = [dataset for dataset in (real, photos) if any(map(dataset.share_of, batches))]
        self.loaders = [PatchLoader(dataset, device, first_step) for dataset in used]

    def fetch(self, step: int) -> list[Tensor]:
        """The host's part: what `assemble` needs, still on the CPU."""
        return [*(loader.fetch(step) for loader in self.loaders), *self._draw_mixup(step)]

    def assemble(self, fetched: Sequence[Tensor], step: int) -> tuple[Tensor, Tensor | None]:
        """The device's part, with no host synchronisation."""
        batch, (height, _) = self.stage.size(step)
        parts = []
        for loader, tensor in zip(self.loaders, fetched, strict=False):
            if not loader.dataset.share_of(batch):
                continue
            low, *high = loader.patches(tensor, height)
            if loader.dataset.for_synthesis:
                assert self.degradation is not None
                low, *high = self.degradation(low.contiguous())
            elif jitter := self.config.augment.exposure:
                low = (low * low.new_empty(len(low), 1, 1, 1).uniform_(-jitter, jitter).exp()).clamp(max=1)
            parts.append([low, *high])
        images = [torch.cat(role) if len(role) > 1 else role[0] for role in zip(*parts, strict=True)]
        if self.config.mixup:
            kept, partners = fetched[len(self.loaders) :]
            images = [torch.lerp(image[partners], image, kept) for image in images]
        if self.config.augment.overlays and len(images) == 2:
            images = list(add_overlays(images[0], images[1], self.config.augment.overlays))
        low, *high = (image.contiguous(memory_format=torch.channels_last) for image in images)
        return low, high[0] if high else None

    def _draw_mixup(self, step: int) -> list[Tensor]:
        """Mixup (Zhang et al., 2018): the share that each pair keeps of itself, and the pair that gives the rest."""
        if not (mixup := self.config.mixup):
            return []
        random = np.random.default_rng([self.config.seed, 0, MIXUP, step, self.ranks.rank])
        kept = random.beta(mixup.alpha, mixup.alpha) if random.random() < mixup.chance else 1.0
        partners = random.permutation(self.stage.size(step)[0] * self.config.accumulate)
        return [torch.tensor(kept, dtype=torch.float32), torch.from_numpy(partners)]
