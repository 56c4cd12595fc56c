"""A decoded photo."""

from dataclasses import dataclass, field
from typing import Any, Self

import numpy as np


@dataclass(frozen=True)
class Frame:
    """Upright pixels: `colour` is (H, W, 1 or 3) and `alpha`, not premultiplied, is (H, W, 1)."""

    colour: np.ndarray
    alpha: np.ndarray | None = None

    @classmethod
    def split(cls, pixels: np.ndarray) -> Self:
        """From (H, W), or (H, W, C) holding grey, grey and alpha, RGB or RGBA."""
        pixels = np.atleast_3d(pixels)
        return cls(pixels) if pixels.shape[2] in (1, 3) else cls(pixels[..., :-1], pixels[..., -1:])

    def joined(self) -> np.ndarray:
        return self.colour if self.alpha is None else np.concatenate([self.colour, self.alpha], axis=2)


@dataclass(frozen=True)
class Photo:
    """One picture, the frames of an animation or the pages of a TIFF, with what must survive enhancement."""

    frames: list[Frame]
    profile: bytes | None = None
    tags: dict[str, tuple[int, Any]] = field(default_factory=dict)  # libvips' metadata: name -> (type, value)
    pixels_per_mm: tuple[float, float] = (72 / 25.4, 72 / 25.4)
    delays: list[int] | None = None  # milliseconds a frame, in an animation
    loops: int = 0
    lossless: bool = True
    notes: tuple[str, ...] = ()  # what reading changed or left out

    @property
    def exif(self) -> bytes | None:
        """As the file had it, so its orientation no longer applies."""
        return self.tags["exif-data"][1] if "exif-data" in self.tags else None


def to_8_bits(pixels: np.ndarray) -> np.ndarray:
    return pixels if pixels.dtype == np.uint8 else ((np.minimum(pixels, 65535 - 128) + 128) // 257).astype(np.uint8)
