"""Which files a run trains on, makes synthetic pairs from, and validates on."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from einops import rearrange
from torch.utils.data import Dataset

from ..common.errors import LowlightError, blamed
from ..data import Sample, find_samples, fold_by_scene, read_image, set_name, split_by_scene
from ..data.files import list_photos
from ..data.layouts import list_split, list_splits
from ..data.scenes import READERS, SAME_SCENE, scene_prints, similarities
from ..models.schema import Patch, Train
from .fingerprint import digest, items_digest, samples_digest
from .torch_dataset import DatasetItem, dataset_items

WELL_EXPOSED_MEAN = (0.3, 0.65)
MOST_CLIPPED = 0.12

Source = str | Path | Dataset[Any]  # a folder, or a dataset of (low, high) tensors
Item = Sample | DatasetItem
Images = list[np.ndarray]  # an input and, if there is one, its reference


class Splits(NamedTuple):
    train: list[Any]  # Items: Samples if all sources are folders
    photos: list[Any]  # Items that are well exposed, each as an input without a reference
    validation: dict[str, list[Any]]  # Samples, or a dataset's Images
    counts: list[int]  # how many of `train` are from each source, in order

    @property
    def paired(self) -> bool:
        return _is_pair(self.train[0])

    def digest(self) -> str:
        """Of the names alone, which is all that a run folder of format 1 knows of its data."""
        groups = [self.train, self.photos, *self.validation.values()]
        return digest([[getattr(sample, "name", "") for sample in group] for group in groups])

    def first(self, count: int) -> "Splits":
        return Splits(self.train[:count], self.photos[:count], {}, [len(self.train[:count])])

    def weighted(self, weights: Sequence[float] | None) -> tuple[list[Item], np.ndarray | None]:
        """The samples of the sources with a weight, and each one's chance. None if all are equally likely."""
        if weights is None or len(self.counts) == 1:
            return self.train, None
        if len(weights) != len(self.counts) or not any(weights):
            raise LowlightError(
                f"train.data_weights needs one weight for each of the {len(self.counts)} --data, not all 0, "
                f"and has {list(weights)}; null trains on all photos alike"
            )
        chances = np.repeat(np.divide(weights, self.counts), self.counts)
        samples = [sample for sample, chance in zip(self.train, chances, strict=True) if chance]
        return samples, chances[chances > 0] / chances.sum() if np.count_nonzero(weights) > 1 else None

    def summary(self) -> str:
        parts = [f"training on {' + '.join(map(str, self.counts))} {'pairs' if self.paired else 'photos'}"]
        if self.photos:
            parts.append(f"synthetic pairs from {len(self.photos)} well-exposed photos")
        parts += [f"validating on {len(samples)} ({name})" for name, samples in self.validation.items()]
        return "; ".join(parts)


def as_sources(data: Source | Sequence[Source]) -> list[Any]:
    """Paths and datasets. A plain list of pairs counts as one dataset."""
    several = isinstance(data, list | tuple) and not (data and _is_tensor_pair(data[0]))
    sources: Any = data if several else [data]
    return [Path(source) if isinstance(source, str | PathLike) else source for source in sources]


def load_splits(
    data: Source | Sequence[Source],
    config: Train,
    photos: Sequence[Path] = (),
    validation: Sequence[Source] = (),
    format_1: bool = False,
) -> Splits:
    """`format_1` lists and splits a folder as a run of that format did."""
    sources = as_sources(data)
    if not sources:
        raise LowlightError("there is no data to train on")
    folders = [source.resolve() for source in sources if isinstance(source, Path)]
    if twice := [folder for folder in folders if folders.count(folder) > 1]:
        raise LowlightError(f"{twice[0]} is given twice; train.data_weights gives a folder more weight")
    parts = [_split(source, config, format_1) for source in sources]
    if len({_is_pair(train[0]) for train, _ in parts}) > 1:
        unpaired = next(source for source, (train, _) in zip(sources, parts, strict=True) if not _is_pair(train[0]))
        raise LowlightError(f"{unpaired} has no references, but the other data has; --photos takes good photos")
    trains = _without_scenes_held_out_elsewhere(sources, parts)
    train = [item for part in trains for item in part]

    sets: dict[str, list[Any]] = {}
    for source, (_, held_out) in zip(sources, parts, strict=True):
        if held_out:
            name = "held_out" if len(sources) == 1 else _name(source, [key.removeprefix("held_out_") for key in sets])
            sets[name if len(sources) == 1 else f"held_out_{name}"] = _to_validate(held_out)
    for source in as_sources(validation):
        extra = find_samples(source, "train", format_1) if isinstance(source, Path) else dataset_items(source)
        if _is_pair(extra[0]) != _is_pair(train[0]):
            raise LowlightError(f"{source}: validation and training data must both have references, or both lack them")
        sets[_name(source, list(sets))] = _to_validate(extra)

    synthetic = any(stage.augment.synthetic for stage in config.stage_settings())
    if photos and not synthetic:
        raise LowlightError("extra photos are for synthetic pairs, but train.augment.synthetic is not set")
    good = _well_exposed(train, photos) if synthetic else []
    if synthetic and not good and (photos or not _is_pair(train[0])):
        raise LowlightError(
            f"synthetic pairs need well-exposed photos, and {describe(sources)} has none; add some with --photos, "
            "or train `zero_dce`, which learns from dark photos alone"
        )
    return Splits(train, good, sets, [len(part) for part in trains])


def data_digest(
    data: Source | Sequence[Source], photos: Sequence[Path], validation: Sequence[Source], format_1: bool = False
) -> str:
    """Of the contents of all that `load_splits` would read, without decoding any file."""

    def of_source(source: Any) -> list[str]:
        if not isinstance(source, Path):
            return [items_digest(dataset_items(source))]
        own = list_splits(source, format_1).get("validation")
        return [samples_digest(listing.samples) for listing in (list_split(source, "train", format_1), own) if listing]

    trained, validated = ([of_source(source) for source in as_sources(group)] for group in (data, validation))
    return digest([trained, validated, [samples_digest(_photos_in(folder)) for folder in photos]])


def describe(sources: Sequence[Any]) -> str:
    return " + ".join(str(source) if isinstance(source, Path) else "the dataset" for source in sources)


def is_well_exposed(photo: np.ndarray) -> bool:
    levels = photo[::4, ::4] / np.iinfo(photo.dtype).max
    darkest, brightest = WELL_EXPOSED_MEAN
    return bool(darkest <= levels.mean() <= brightest and (levels.min(2) > 0.98).mean() <= MOST_CLIPPED)


def read_sample(sample: Item | Images, size: Patch | None = None) -> Images:
    """The input and, if there is one, its reference, averaged to `size` if that is given."""
    if isinstance(sample, Sample):
        images = [read_image(path) for path in (sample.low, sample.high) if path is not None]
        if images[0].shape != images[-1].shape:
            low, high = (f"{image.shape[1]}x{image.shape[0]}" for image in images)
            raise LowlightError(f"{sample.low} is {low}, but its reference {sample.high} is {high}")
    else:
        images = sample.read() if isinstance(sample, DatasetItem) else sample
    return images if size is None else [_averaged(image, size) for image in images]


def _is_tensor_pair(value: Any) -> bool:
    return isinstance(value, list | tuple) and any(isinstance(part, torch.Tensor) for part in value)


def _is_pair(item: Item) -> bool:
    return isinstance(item, DatasetItem) or item.high is not None


def _name(source: Any, taken: list[str]) -> str:
    return set_name(source if isinstance(source, Path) else Path("/dataset"), taken)


def _to_validate(items: Sequence[Item]) -> list[Any]:
    return [item.read() if isinstance(item, DatasetItem) else item for item in items]


def _split(source: Any, config: Train, format_1: bool) -> tuple[Sequence[Item], Sequence[Item]]:
    """(train, held out)."""
    if not isinstance(source, Path):
        return _split_dataset(dataset_items(source), config)
    samples = find_samples(source, "train", format_1)
    if config.fold:
        with blamed("train.fold"):
            return fold_by_scene(samples, config.fold[0], config.fold[1])
    own = list_splits(source, format_1).get("validation")
    return (samples, own.samples) if own and own.samples else split_by_scene(samples, config.validation, format_1)


def _split_dataset(items: list[DatasetItem], config: Train) -> tuple[list[DatasetItem], list[DatasetItem]]:
    """Its last items are held out: those of one scene tend to be neighbours, and a random choice would part them."""
    if config.fold:
        raise LowlightError("train.fold needs a folder, whose scenes can be told apart")
    held = min(max(1, round(config.validation * len(items))), len(items) - 1) if config.validation else 0
    return items[: len(items) - held], items[len(items) - held :]


def _without_scenes_held_out_elsewhere(
    sources: Sequence[Any], parts: Sequence[tuple[Sequence[Any], Sequence[Any]]]
) -> list[list[Item]]:
    """Each source's training items. Folders can share scenes, as LOL-v1 and LOL-v2 do."""
    trains = [list(train) for train, _ in parts]
    folders = [index for index, source in enumerate(sources) if isinstance(source, Path)]
    for index in folders:
        if held_out := [sample for other in folders if other != index for sample in parts[other][1]]:
            rows = similarities(scene_prints(trains[index]), scene_prints(held_out))
            trains[index] = [item for item, row in zip(trains[index], rows, strict=True) if row.max() <= SAME_SCENE]
            if not trains[index]:
                raise LowlightError(f"{sources[index]} has only scenes that are held out of the other data")
    return trains


def _photos_in(folder: Path) -> list[Sample]:
    return [Sample(file.relative_to(folder).as_posix(), file, None) for file in list_photos(folder)]


def _well_exposed(train: Sequence[Item], folders: Sequence[Path]) -> list[Item]:
    """Of the training references and the photos in `folders`."""
    files = [Sample(item.name, item.high or item.low, None) for item in train if isinstance(item, Sample)]
    files += [photo for folder in folders for photo in _photos_in(folder)]
    with ThreadPoolExecutor(READERS) as readers:
        usable = list(readers.map(lambda sample: is_well_exposed(read_image(sample.low)), files))
    good: list[Item] = [sample for sample, is_good in zip(files, usable, strict=True) if is_good]
    # One at a time, since reading a dataset seeds the global generators.
    references = [replace(item, reference_only=True) for item in train if isinstance(item, DatasetItem)]
    return good + [item for item in references if is_well_exposed(item.read()[0])]


def _averaged(image: np.ndarray, size: Patch) -> np.ndarray:
    planes = rearrange(torch.from_numpy(image.astype(np.float32)), "h w c -> 1 c h w")
    return rearrange(F.interpolate(planes, size, mode="area"), "1 c h w -> h w c").numpy().round().astype(image.dtype)
