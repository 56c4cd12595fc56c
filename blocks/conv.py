from fractions import Fraction

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import LowlightError
from .activation import ACTIVATIONS, ActivationName
from .base import Block, odd, positive
from .registry import register_block

KernelSize = int | tuple[int, int]


def kernel_shape(kernel: KernelSize) -> tuple[int, int]:
    height, width = (kernel, kernel) if isinstance(kernel, int) else kernel
    return odd(height), odd(width)


@register_block("conv")
class Conv(Block):
    """A zero-padded convolution and an activation.

    `channels` defaults to the input's. The usual initial weights are multiplied by `init_scale`, and the
    bias starts at `init_bias` if that is given.
    """

    def __init__(
        self,
        in_channels: int,
        channels: int | None = None,
        kernel: KernelSize = 3,
        stride: int = 1,
        groups: int = 1,
        activation: ActivationName = "none",
        init_scale: float = 1.0,
        init_bias: float | None = None,
    ) -> None:
        channels = in_channels if channels is None else channels
        positive(channels=channels, stride=stride, groups=groups)
        if in_channels % groups or channels % groups:
            raise LowlightError(f"{groups} groups do not divide {in_channels} input and {channels} output channels")
        height, width = kernel_shape(kernel)
        super().__init__(channels, reach=max(height, width) // 2, scale=Fraction(1, stride))
        self.stride, self.groups, self.activation = stride, groups, activation
        self.padding = (height // 2, width // 2)
        bound = (in_channels // groups * height * width) ** -0.5
        weight = torch.empty(channels, in_channels // groups, height, width)
        self.weight = nn.Parameter(weight.uniform_(-bound * init_scale, bound * init_scale))
        low, high = (-bound * init_scale, bound * init_scale) if init_bias is None else (init_bias, init_bias)
        self.bias = nn.Parameter(torch.empty(channels).uniform_(low, high))

    def forward(self, x: Tensor) -> Tensor:
        return ACTIVATIONS[self.activation](
            F.conv2d(x, self.weight, self.bias, self.stride, self.padding, 1, self.groups)
        )

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, stride={self.stride}, groups={self.groups}, activation={self.activation}"
