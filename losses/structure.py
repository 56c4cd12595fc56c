"""Losses that compare local structure."""

from typing import Literal

from pydantic import PositiveFloat, PositiveInt
from torch import Tensor

from .. import kernels
from ..kernels.image_losses import reference
from .base import FusableLoss, register_loss


@register_loss("ssim")
class StructuralDissimilarity(FusableLoss):
    """1 - SSIM, EAANet's content loss (eqs. 16 and 17)."""

    term = "ssim"

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return 1 - kernels.ssim(image, target).mean()


@register_loss("spatial")
class SpatialConsistency(FusableLoss):
    """The mean over blocks p of the sum over their four neighbours q of (|S_p - S_q| - |T_p - T_q|)^2.

    MSF-ACA (eq. 8) compares with the reference, Zero-DCE with the input.
    """

    term = "spatial"

    def __init__(self, against: Literal["reference", "input"] = "reference", patch: PositiveInt = 4) -> None:
        super().__init__()
        self.against = against
        self.patch = patch

    @property
    def is_fusable(self) -> bool:
        return self.patch == reference.PATCH

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return reference.spatial(image, target, self.patch)


@register_loss("gradient_structure")
class GradientStructure(FusableLoss):
    """1 - (2 <Go Gy> + C) / (<Go^2> + <Gy^2> + C) of the gradient magnitudes, per image (MSF-ACA, eq. 11).

    The paper names neither the operator nor C. We use Sobel, and means for its sums so that C suits any size.
    """

    term = "gradient_structure"

    def __init__(self, stability: PositiveFloat = 1e-3) -> None:
        super().__init__()
        self.stability = stability

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        return reference.gradient_structure(image, target, self.stability)
