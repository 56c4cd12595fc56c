from collections.abc import Sequence
from fractions import Fraction
from typing import Self

import torch
from torch import Tensor, nn

from ..common.errors import LowlightError
from ..kernels.layers import composed, convolve, join, merge, origin_of
from ..kernels.layers.activations import ActivationName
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

    local = True
    planar = False  # set where what follows reads planes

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

    @classmethod
    def holding(cls, weight: Tensor, bias: Tensor, groups: int = 1, activation: ActivationName = "none") -> Self:
        """What a foldable block folds into."""
        channels, per_group, height, width = weight.shape
        with torch.device("meta"):  # no random numbers are drawn for weights that are replaced at once
            conv = cls(per_group * groups, channels, (height, width), 1, groups, activation)
        conv.weight, conv.bias = nn.Parameter(weight), nn.Parameter(bias)
        return conv

    def forward(self, x: Tensor) -> Tensor:
        if not torch.is_grad_enabled() and (origin := origin_of(x)) and self.is_linear:
            shortcut = composed(origin, x, self.weight, self.bias)
            if shortcut is not None:
                return shortcut
        return convolve(x, self.weight, self.bias, self.stride, self.groups, self.activation, self.planar)

    def of_joined(
        self,
        parts: Sequence[Tensor],
        factors: Sequence[Tensor | None] = (),
        residual: Tensor | None = None,
        out: Tensor | None = None,
    ) -> Tensor:
        """`residual + self(cat(part * factor))`, in `out` if that is given. On a CPU it can be a single pass."""
        factors = factors or [None] * len(parts)
        if self.is_linear and not self._forward_hooks and not self._forward_pre_hooks:
            merged = merge(parts, factors, self.weight, self.bias, residual, out)
            if merged is not None:
                return merged
        scaled = [part if by is None else part * by.to(part.dtype) for part, by in zip(parts, factors, strict=True)]
        output = self(join(scaled))
        output = output if residual is None else residual + output
        return output if out is None else out.copy_(output)

    @property
    def is_linear(self) -> bool:
        """Whether its weight and bias say all that it does."""
        return (self.stride, self.groups, self.activation) == (1, 1, "none") and type(self) is Conv

    def extra_repr(self) -> str:
        return f"{tuple(self.weight.shape)}, stride={self.stride}, groups={self.groups}, activation={self.activation}"
