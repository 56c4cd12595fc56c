"""`train.augment.whole_overview`: a model trains on a crop, but its `overview` blocks see the photo that it came from.

Until the step, the two travel side by side as one picture, so that every augmentation treats them alike.
"""

from typing import Any, NoReturn

import torch
from torch import Tensor

from ..blocks.overview import Overview
from ..blocks.statistics import Source
from ..common.errors import LowlightError
from ..models import Network
from .plain_model import Model

_HINT = "set train.augment.whole_overview=false"


class WholeOverview(Source):
    """Other statistics are still those of the crop."""

    def __init__(self, photos: Tensor) -> None:
        self.photos = photos

    def overview(self, x: Tensor, size: int) -> Tensor:
        return super().overview(self.photos, size)

    def spread(self, *_: Any, **__: Any) -> NoReturn:
        raise LowlightError(f"a map of the whole photo cannot be spread over a crop; {_HINT}")


def crops_and_photos(side_by_side: Tensor) -> list[Tensor]:
    return [half.contiguous(memory_format=torch.channels_last) for half in side_by_side.chunk(2, 3)]


def check_overviews(model: Model) -> None:
    overviews = sum(isinstance(module, Overview) for module in model.modules())
    if not isinstance(model, Network) or overviews != len(model.before_padding):
        raise LowlightError(f"only a recipe's overview of its input can be taken from the whole photo; {_HINT}")
