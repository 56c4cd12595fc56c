from torch import Tensor

from ..kernels.layers.activations import ACTIVATIONS, ActivationName
from .base import Block
from .registry import register_block


@register_block("activation")
class Activation(Block):
    """An element-wise function; `none` passes its input on."""

    local = True

    def __init__(self, in_channels: int, function: ActivationName = "relu") -> None:
        super().__init__(in_channels, reach=0)
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.function](x)
