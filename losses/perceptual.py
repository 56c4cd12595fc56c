"""Distance between deep features."""

from typing import Literal

import torch
from pydantic import PositiveFloat
from torch import Tensor
from torch.nn import functional as F

from .base import Loss, register_loss
from .vgg import VGGFeatures

Layers = str | list[str] | dict[str, PositiveFloat]


@register_loss("perceptual")
class Perceptual(Loss):
    """The weighted sum over `layers` of the mean squared difference of VGG features (MSF-ACA eq. 12, EAANet eq. 18).

    `layers` is a name such as relu3_3 or conv5_4, a list of names, or {name: weight}.
    """

    mixed_precision = True

    def __init__(
        self, network: Literal["vgg16", "vgg19"] = "vgg16", layers: Layers = "relu3_3", weights: str | None = None
    ) -> None:
        super().__init__()
        layers = [layers] if isinstance(layers, str) else layers
        self.layers = layers if isinstance(layers, dict) else dict.fromkeys(layers, 1.0)
        self.vgg = VGGFeatures(network, self.layers, weights)

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        with torch.no_grad():
            theirs = self.vgg(target)
        ours = self.vgg(image)
        terms = [weight * F.mse_loss(ours[name].float(), theirs[name].float()) for name, weight in self.layers.items()]
        return sum(terms[1:], terms[0])
