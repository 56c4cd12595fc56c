"""Element-wise non-linearities, by name."""

from collections.abc import Callable
from typing import Literal

import torch
import torch.nn.functional as F
from torch import Tensor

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
FUSED = ("none", "relu", "leaky_relu", "sigmoid", "tanh")  # Activation::Kind in csrc/cpu/layers/activation.h
