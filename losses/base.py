"""What a loss is, and the registry that recipes name losses from."""

from collections.abc import Callable
from typing import Literal, TypeVar

from torch import Tensor, nn

from ..common.registry import Registry


class Loss(nn.Module):
    """One term of an objective: `loss(image, target)` is a scalar. Keyword arguments are its options in a recipe."""

    against: Literal["reference", "input"] = "reference"
    """What `target` is. A loss that judges the image alone says "input", so that it needs no pairs."""

    full_size_target = False
    """Whether `target` keeps its size. Otherwise it is averaged to that of the node that is judged."""

    mixed_precision = False
    """Whether it runs under the caller's autocast. Otherwise it computes in float32."""

    def forward(self, image: Tensor, target: Tensor) -> Tensor:
        raise NotImplementedError


class FusableLoss(Loss):
    """One of those that `kernels.image_losses` computes together, where they judge the same RGB image."""

    term: str  # its name there

    @property
    def is_fusable(self) -> bool:
        return True


LOSSES = Registry[type[Loss]]("loss")
LossType = TypeVar("LossType", bound=type[Loss])


def register_loss(name: str) -> Callable[[LossType], LossType]:
    """Make a `Loss` available to recipes as `name`."""
    return LOSSES.register(name)
