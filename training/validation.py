"""Scores a model on held-out photos during training."""

from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from .. import metrics
from ..common.ranks import Ranks
from ..data import Sample
from ..data.scenes import READERS
from ..kernels.ssim.reference import WINDOW
from ..losses import Objective
from ..models import Network
from ..models.schema import Synthetic
from .dataset import as_batch, read_sample
from .synthetic import Darkroom

# Of a larger photo only the middle is scored, which bounds the time and memory of validating.
LARGEST_SIDE = 1024
SHOWN = 4


def _middle(sample: Sample) -> list[np.ndarray]:
    images = read_sample(sample)
    top, left = (max(0, side - LARGEST_SIDE) // 2 for side in images[0].shape[:2])
    return [image[top : top + LARGEST_SIDE, left : left + LARGEST_SIDE].copy() for image in images]


def _synthetic_pair(photo: np.ndarray, config: Synthetic) -> list[np.ndarray]:
    """The same pair for the same photo, in every run and on every rank."""
    with torch.random.fork_rng([]):
        torch.default_generator.manual_seed(int(photo.sum()))
        pair = Darkroom(config.model_copy(update={"unchanged": 0.0}))(as_batch(photo))
    return [rearrange((image.clamp(0, 1) * 255).round().byte().numpy(), "1 c h w -> h w c") for image in pair]


class Validator:
    """Photos without references are scored by the loss or, if the run makes synthetic pairs, on such pairs."""

    def __init__(
        self, sets: Mapping[str, Sequence[Sample]], synthetic: Synthetic | None, ranks: Ranks, device: torch.device
    ) -> None:
        self.ranks, self.device = ranks, device
        self.paired = all(samples[0].high is not None for samples in sets.values())
        with ThreadPoolExecutor(READERS) as readers:
            self.sets = {name: list(readers.map(_middle, s[ranks.rank :: ranks.size])) for name, s in sets.items()}
        if synthetic and not self.paired:
            self.sets = {name: [_synthetic_pair(photo, synthetic) for (photo,) in s] for name, s in self.sets.items()}
            self.paired = True

    @torch.no_grad()
    def __call__(self, model: Network, objective: Objective) -> tuple[dict[str, float], list[list[Tensor]]]:
        """The scores, and a few rows of (input, output[, reference]) to look at.

        `score` picks the best checkpoint: PSNR averaged over the sets or, without references, minus the loss.
        """
        record, rows, scores = {}, [], []
        names = ("psnr", "ssim") if self.paired else ("loss",)
        for set_name, samples in self.sets.items():
            sums = torch.zeros(1 + len(names), dtype=torch.float64, device=self.device)
            for index, images in enumerate(samples):
                low, *high = (as_batch(image).to(self.device) for image in images)
                output, nodes = model.trace(low, objective.nodes)
                pixels = (output.clamp(0, 1) * 255).round() / 255
                sums[0] += 1
                if high:
                    sums[1] += metrics.psnr(pixels, high[0])[0]
                    if min(low.shape[2:]) >= WINDOW:
                        sums[2] += metrics.ssim(pixels, high[0])[0]
                else:
                    sums[1] += objective(output, low, None, nodes)[0]
                if index % max(1, len(samples) // SHOWN) == 0:
                    rows.append([low, pixels, *high])
            count, *totals = self.ranks.total(sums).tolist()
            record[f"{set_name}/images"] = count
            record |= {f"{set_name}/{name}": total / count for name, total in zip(names, totals, strict=True)}
            scores.append(totals[0] / count * (1 if self.paired else -1))
        return record | ({"score": sum(scores) / len(scores)} if scores else {}), rows
