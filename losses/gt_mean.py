"""Losses that ignore the overall brightness."""

from typing import Any

from pydantic import PositiveFloat
from torch import Tensor, nn

from ..common.errors import LowlightError
from ..kernels.exposure import FLOOR
from .base import LOSSES, Loss, register_loss
from .fusion import Comparison, weighted_total


@register_loss("gt_mean")
class GTMean(Loss):
    """The weighted sum of the losses in `of`, once each image is scaled to its reference's mean.

    How bright a reference is cannot be told from a small crop, and is partly its photographer's choice. That error
    would drown those of noise and colour (Liao et al., 2025). Use it beside a plain loss, which sets the brightness.
    """

    def __init__(self, of: dict[str, PositiveFloat] | None = None) -> None:
        super().__init__()
        self.weights = of or {"l1": 1.0}
        self.losses: Any = nn.ModuleDict({name: _plain_loss(name) for name in self.weights})

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        ours, theirs = (x.mean((1, 2, 3), keepdim=True).clamp(min=0) + FLOOR for x in (image, target))
        scaled = image * (theirs / ours)
        terms = [Comparison(name, loss, self.weights[name], scaled, target) for name, loss in self.losses.items()]
        return weighted_total(terms)[0]


def _plain_loss(name: str) -> Loss:
    kind = LOSSES.find(name)
    if kind.against != "reference":
        raise LowlightError(f"{name} does not compare with the reference, so it cannot be in `of`")
    try:
        return kind()
    except TypeError as error:
        raise LowlightError(f"{name} needs options, so it cannot be in `of`") from error
