"""Distances between pixels."""

from pydantic import PositiveFloat
from torch import Tensor

from ..kernels.image_losses import reference
from .base import FusableLoss, Loss, register_loss


@register_loss("l1")
class L1(FusableLoss):
    """Mean absolute error (MSF-ACA, eq. 10)."""

    term = "l1"

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return reference.l1(image, target)


@register_loss("mse")
class MeanSquaredError(Loss):
    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return (image - target).square().mean()


@register_loss("charbonnier")
class Charbonnier(Loss):
    """mean sqrt(error^2 + eps^2): L1 with a rounded corner."""

    def __init__(self, eps: PositiveFloat = 1e-3) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return ((image - target).square() + self.eps**2).sqrt().mean()


@register_loss("psnr")
class NegativePSNR(Loss):
    """The mean over images of 10 log10(MSE + eps), which is minus the score in dB.

    The better an image already is, the harder it pulls, until its MSE nears `eps`.
    """

    def __init__(self, eps: PositiveFloat = 1e-8) -> None:
        super().__init__()
        self.eps = eps

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return 10 * ((image - target).square().mean((1, 2, 3)) + self.eps).log10().mean()
