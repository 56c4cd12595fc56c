"""Element-wise non-linearities, by name."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

from .base import Block
from .registry import register_block

LEAKY_SLOPE = 0.2
ActivationName = Literal["none", "relu", "leaky_relu", "gelu", "sigmoid", "tanh"]
ACTIVATIONS: dict[str, Callable[[Tensor], Tensor]] = {
    "none": lambda x: x,
    "relu": torch.relu,
    "leaky_relu": lambda x: F.leaky_relu(x, LEAKY_SLOPE),
    "gelu": F.gelu,
    "sigmoid": torch.sigmoid,
    "tanh": torch.tanh,
}


@register_block("activation")
class Activation(Block):
    """An element-wise function; `none` passes its input on."""

    def __init__(self, in_channels: int, function: ActivationName = "relu") -> None:
        super().__init__(in_channels, reach=0)
        self.function = function

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.function](x)
