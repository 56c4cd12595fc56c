"""Crops, flips and rotations as one gather from decoded photos, so that they run wherever the photos are kept."""

from collections.abc import Sequence
from concurrent.futures import ThreadPoolExecutor
from functools import partial

import numpy as np
import torch
from einops import rearrange
from torch import Tensor

from ..data.scenes import READERS
from ..models.schema import Augment, Patch
from .dataset import Images, Item, read_sample

DRAWS = 7
# If whole crops were always the same pixels, a model would learn them by heart and be upset by a slight shift.
WHOLE_SLACK = 0.2


class PhotoPool:
    """Decoded samples in one buffer shaped (1 or 2, pixels, 3): the inputs and, if there are any, the references."""

    def __init__(self, samples: Sequence[Item | Images], device: torch.device, size: Patch | None = None) -> None:
        with ThreadPoolExecutor(READERS) as readers:
            decoded = list(readers.map(partial(read_sample, size=size), samples))
        self.sizes = np.array([images[0].shape[:2] for images in decoded])
        ends = self.sizes.prod(1).cumsum()
        self.starts = ends - self.sizes.prod(1)
        dtype = np.result_type(*{image.dtype for images in decoded for image in images})
        self.white = int(np.iinfo(dtype).max)
        buffer = np.empty((len(decoded[0]), ends[-1], 3), dtype)
        for start, end in zip(self.starts[::-1], ends[::-1], strict=True):
            for plane, image in zip(buffer, decoded.pop(), strict=True):
                plane[start:end] = rearrange(image, "h w c -> (h w) c")
                plane[start:end] *= self.white // np.iinfo(image.dtype).max
        # PyTorch cannot index uint16, so those bits are kept as int16.
        self.pixels = torch.from_numpy(buffer.view(np.int16) if dtype == np.uint16 else buffer).to(device)

    def plan(self, chosen: np.ndarray, draws: np.ndarray, patch: tuple[int, int], augment: Augment) -> Tensor:
        """(B, 1 or 2, height + width): each crop's offsets and, with `whole_overview`, those of its whole photo."""
        parts = [augment, augment.model_copy(update={"whole": 1.0})] if augment.whole_overview else [augment]
        return torch.from_numpy(np.stack([self._offsets(chosen, draws, patch, part) for part in parts], 1))

    def _offsets(self, chosen: np.ndarray, draws: np.ndarray, patch: tuple[int, int], augment: Augment) -> np.ndarray:
        """A patch's pixel (i, j) lies at offset i plus offset height + j."""
        wide, zoom, top, left, mirror, upend, turn = draws.T[:, :, None]
        height, width = self.sizes[chosen].T[:, :, None]
        turned = (turn < 0.5) & augment.rotate
        # A wide crop skips rows and columns: it sees up to the whole photo, and its noise is not averaged away.
        nearly_whole = 1 - WHOLE_SLACK * zoom
        zoom = np.select([wide >= 1 - augment.whole, wide < augment.wide], [nearly_whole, np.sqrt(zoom)])
        if augment.crop == "centre":
            top = left = np.full_like(top, 0.5)
        rows = _line(patch[0], np.where(turned, width, height), zoom, top, (upend < 0.5) & augment.rotate)
        columns = _line(patch[1], np.where(turned, height, width), zoom, left, (mirror < 0.5) & augment.flip)
        rows = rows * np.where(turned, 1, width) + self.starts[chosen, None]
        return np.concatenate([rows, columns * np.where(turned, width, 1)], 1)

    def gather(self, plan: Tensor, height: int) -> Tensor:
        """(1 or 2, B, 3, height, width) floats in [0, 1], channels last. The parts of a plan lie side by side."""
        rows, columns = plan[:, :, :height].mT[..., None], plan[:, None, :, height:]
        patches = self.pixels[:, (rows + columns).flatten(2)]
        if patches.dtype == torch.int16:
            patches = patches.int() & 0xFFFF
        return rearrange(patches / self.white, "role b h w c -> role b c h w")


def _line(count: int, side: np.ndarray, zoom: np.ndarray, place: np.ndarray, reverse: np.ndarray) -> np.ndarray:
    """`count` positions along each side. A side that is too short is mirrored."""
    spare = np.maximum(side - count, 0)
    span = count + (zoom * spare).astype(np.int64)
    positions = (place * (count + spare - span + 1)).astype(np.int64) + np.arange(count) * span // count
    positions %= 2 * side
    positions = np.minimum(positions, 2 * side - 1 - positions)
    return np.where(reverse, positions[:, ::-1], positions)
