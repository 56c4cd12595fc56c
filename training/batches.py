"""A step's (inputs, references): real pairs, synthetic ones, or a mixture."""

from collections.abc import Sequence

import torch
from torch import Tensor

from ..common.ranks import Ranks
from ..models.schema import Train
from .dataset import Splits
from .feeds import Feed, Picker, batch_and_patch
from .synthetic import Darkroom


class Batches:
    def __init__(self, splits: Splits, config: Train, ranks: Ranks, device: torch.device, first_step: int) -> None:
        self.config = config
        synthetic = config.augment.synthetic
        paired = splits.train[0].high is not None
        share = 0.0 if synthetic is None else synthetic.share if paired else 1.0
        self.darkroom = None if synthetic is None else Darkroom(synthetic).to(device)
        pickers = [Picker(splits.train, config, ranks, share, False), Picker(splits.photos, config, ranks, share, True)]
        used = [picker for picker in pickers if picker.count(0) or picker.count(config.steps - 1)]
        self.feeds = [Feed(picker, device, first_step) for picker in used]

    def fetch(self, step: int) -> list[Tensor]:
        """The host's part: what `assemble` needs, still on the CPU."""
        return [feed.fetch(step) for feed in self.feeds]

    def assemble(self, fetched: Sequence[Tensor], step: int) -> tuple[Tensor, Tensor | None]:
        """The device's part, with no host synchronisation."""
        lows, highs = [], []
        for feed, tensor in zip(self.feeds, fetched, strict=True):
            if not feed.picker.count(step):
                continue
            low, *high = feed.patches(tensor, batch_and_patch(self.config, step)[1][0])
            if feed.picker.for_synthesis:
                assert self.darkroom is not None
                low, *high = self.darkroom(low.contiguous())
            elif jitter := self.config.augment.exposure:
                low = (low * low.new_empty(len(low), 1, 1, 1).uniform_(-jitter, jitter).exp()).clamp(max=1)
            lows.append(low)
            highs += high
        return _joined(lows), _joined(highs) if highs else None


def _joined(parts: list[Tensor]) -> Tensor:
    return (torch.cat(parts) if len(parts) > 1 else parts[0]).contiguous(memory_format=torch.channels_last)
