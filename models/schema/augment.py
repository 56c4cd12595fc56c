"""What a recipe may say under `train.augment`."""

from typing import Literal

from pydantic import Field

from ...common.schema import Strict
from .fields import Patch, Share


class Synthetic(Strict):
    """Pairs made from well-exposed photos. Each `Share` is the chance that a pair gets that treatment."""

    share: Share = 0.5
    stops: list[float] = Field(default=[1.0, 8.0], min_length=2, max_length=2)
    level: float = Field(default=0.46, ge=0.3, le=0.7)
    stretch: Share = 0.7
    unchanged: Share = 0.15
    uneven: Share = 0.25
    lamps: Share = 0.25
    spotlit: Share = 0.0
    flat: Share = 0.3
    pedestal: Share = 0.0
    colour: Share = 0.3
    grey: Share = 0.04
    jpeg: Share = 0.6
    noise: float = Field(default=1.0, ge=0)


class Overlays(Strict):
    """The chance that a pair gets each of these, in its input and its reference alike."""

    black: Share = 0.0
    white: Share = 0.0
    lamps: Share = 0.0
    captions: Share = 0.0


class Augment(Strict):
    resize: Patch | None = None
    crop: Literal["random", "centre"] = "random"
    flip: bool = True
    rotate: bool = False
    wide: Share = 0.0
    whole: Share = 0.0
    whole_overview: bool = False
    exposure: float = Field(default=0.0, ge=0)
    synthetic: Synthetic | None = None
    overlays: Overlays | None = None
