"""Recognise one scene across exposures and encodings, and keep it on one side of a split."""

import hashlib
from collections import defaultdict
from collections.abc import Iterator, Sequence
from concurrent.futures import ThreadPoolExecutor
from os import cpu_count

import numpy as np
from einops import rearrange
from PIL import Image

from ..common.errors import LowlightError
from ..media.photos import read_rgb
from .layouts import Sample

LUMA = (0.299, 0.587, 0.114)  # BT.601, the part of a picture that JPEG and WebP keep best
SIDE = 32
# Among LOL's references, other exposures of a view score over 0.85 and rearranged still lifes 0.6 to 0.85.
SAME_SCENE = 0.6
READERS = min(8, cpu_count() or 1)
_ROWS_AT_ONCE = 512


def thumbnail(photo: np.ndarray) -> np.ndarray:
    """An (H, W, 3) integer photo as a grey SIDE x SIDE picture in [0, 1]."""
    grey = photo @ (np.array(LUMA, np.float32) / np.iinfo(photo.dtype).max)
    return np.asarray(Image.fromarray(grey).resize((SIDE, SIDE), Image.Resampling.BOX))


def fingerprints(thumbnails: np.ndarray) -> np.ndarray:
    """Unit vectors of local contrast. Their dot product hardly changes with exposure, size or compression."""
    tones = np.sqrt(thumbnails + 0.02 * thumbnails.mean((1, 2), keepdims=True))
    near = (abs(np.arange(SIDE)[:, None] - np.arange(SIDE)) <= 2).astype(np.float32)
    blur = near / near.sum(1, keepdims=True)
    contrast = rearrange(tones - blur @ tones @ blur.T, "n h w -> n (h w)")
    # The floor keeps the rounding errors of a flat picture from counting as structure.
    return contrast / np.maximum(np.linalg.norm(contrast, axis=1, keepdims=True), 1e-3)


def similarities(these: np.ndarray, those: np.ndarray) -> Iterator[np.ndarray]:
    """The rows of `these @ those.T`, without ever holding them all."""
    for start in range(0, len(these), _ROWS_AT_ONCE):
        yield from these[start : start + _ROWS_AT_ONCE] @ those.T


def group_by_scene(samples: Sequence[Sample]) -> list[list[Sample]]:
    """Samples whose references (or, without any, inputs) look alike, directly or through others."""
    with ThreadPoolExecutor(READERS) as pool:
        prints = fingerprints(np.stack(list(pool.map(lambda s: thumbnail(read_rgb(s.high or s.low)), samples))))
    scene = np.arange(len(samples))
    for index, row in enumerate(similarities(prints, prints)):
        scene[np.isin(scene, scene[row > SAME_SCENE])] = scene[index]
    groups = defaultdict(list)
    for label, sample in zip(scene, samples, strict=True):
        groups[label].append(sample)
    return list(groups.values())


def split_by_scene(samples: Sequence[Sample], fraction: float) -> tuple[list[Sample], list[Sample]]:
    """Hold out whole scenes, about `fraction` of the samples, for validation. Returns (train, validation).

    The choice depends on the names and pictures alone. Training always keeps a scene, so validation is empty if
    there is only one, or if `fraction` is 0.
    """
    if not 0 <= fraction < 1:
        raise LowlightError(f"the validation fraction must be at least 0 and under 1, not {fraction}")
    scenes = group_by_scene(samples) if fraction and samples else []
    if len(scenes) < 2:
        return list(samples), []
    scenes.sort(key=lambda scene: min(hashlib.sha256(s.name.encode(errors="replace")).digest() for s in scene))
    wanted = min(round(fraction * len(samples)), len(samples) - 1)
    held: set[Sample] = set()
    for scene in scenes:
        if len(held) + len(scene) <= wanted:
            held.update(scene)
    smallest = min(scenes, key=len)
    held = held or set(smallest)
    return [s for s in samples if s not in held], [s for s in samples if s in held]
