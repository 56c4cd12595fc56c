"""Which files a run trains on, makes synthetic pairs from, and validates on."""

import hashlib
from collections.abc import Collection, Sequence
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor

from ..common.errors import LowlightError
from ..data import Sample, find_samples, split_by_scene
from ..data.layouts import list_photos, list_splits
from ..data.scenes import READERS
from ..media.photos import read_rgb
from ..models.schema import Patch, Train

WELL_EXPOSED_MEAN = (0.3, 0.65)
MOST_CLIPPED = 0.12


class Splits(NamedTuple):
    train: list[Sample]
    photos: list[Sample]  # well exposed, each in `low`
    validation: dict[str, list[Sample]]

    def digest(self) -> str:
        """Changes if a file is added, dropped or renamed, but not if the folders move."""
        groups = [self.train, self.photos, *self.validation.values()]
        return hashlib.sha256(ascii([[sample.name for sample in group] for group in groups]).encode()).hexdigest()

    def summary(self) -> str:
        parts = [f"training on {len(self.train)} {'pairs' if self.train[0].high else 'photos'}"]
        if self.photos:
            parts.append(f"synthetic pairs from {len(self.photos)} well-exposed photos")
        parts += [f"validating on {len(samples)} ({name})" for name, samples in self.validation.items()]
        return "; ".join(parts)


def load_splits(data: Path, config: Train, photos: Sequence[Path] = (), validation: Sequence[Path] = ()) -> Splits:
    samples = find_samples(data, "train")
    own = list_splits(data).get("validation")
    train, held_out = (samples, own.samples) if own and own.samples else split_by_scene(samples, config.validation)
    sets = {"held_out": held_out} if held_out else {}
    for folder in validation:
        sets[set_name(folder, sets)] = extra = find_samples(folder, "train")
        if (extra[0].high is None) != (samples[0].high is None):
            raise LowlightError(f"{folder}: validation and training data must both have references, or both lack them")

    if config.augment.synthetic is None:
        if photos:
            raise LowlightError("extra photos are for synthetic pairs, but train.augment.synthetic is not set")
        return Splits(train, [], sets)
    candidates = [Sample(sample.name, sample.high or sample.low, None) for sample in train]
    for folder in photos:
        candidates += [Sample(file.relative_to(folder).as_posix(), file, None) for file in list_photos(folder)]
    with ThreadPoolExecutor(READERS) as readers:
        usable = list(readers.map(lambda sample: is_well_exposed(read_rgb(sample.low)), candidates))
    if not any(usable):
        raise LowlightError(
            f"synthetic pairs need well-exposed photos, and {data} has none; add some with --photos, "
            "or train `zero_dce`, which learns from dark photos alone"
        )
    return Splits(train, [sample for sample, good in zip(candidates, usable, strict=True) if good], sets)


def set_name(folder: Path, taken: Collection[str]) -> str:
    """What logs and tables call a folder of held-out photos."""
    name = folder.resolve().name
    return f"{name}_{len(taken)}" if name in taken else name


def is_well_exposed(photo: np.ndarray) -> bool:
    levels = photo[::4, ::4] / np.iinfo(photo.dtype).max
    darkest, brightest = WELL_EXPOSED_MEAN
    return bool(darkest <= levels.mean() <= brightest and (levels.min(2) > 0.98).mean() <= MOST_CLIPPED)


def read_sample(sample: Sample, size: Patch | None = None) -> list[np.ndarray]:
    """The input and, if there is one, its reference, averaged to `size` if that is given."""
    images = [read_rgb(path) for path in (sample.low, sample.high) if path is not None]
    if images[0].shape != images[-1].shape:
        low, high = (f"{image.shape[1]}x{image.shape[0]}" for image in images)
        raise LowlightError(f"{sample.low} is {low}, but its reference {sample.high} is {high}")
    return images if size is None else [_averaged(image, size) for image in images]


def as_batch(image: np.ndarray) -> Tensor:
    """(H, W, 3) integers as (1, 3, H, W) floats in [0, 1]."""
    return rearrange(torch.from_numpy(image.astype(np.float32) / np.iinfo(image.dtype).max), "h w c -> 1 c h w")


def _averaged(image: np.ndarray, size: Patch) -> np.ndarray:
    planes = rearrange(torch.from_numpy(image.astype(np.float32)), "h w c -> 1 c h w")
    return rearrange(F.interpolate(planes, size, mode="area"), "1 c h w -> h w c").numpy().round().astype(image.dtype)
