from collections.abc import Sequence

import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import LowlightError
from ..kernels.layers import convolve
from ..kernels.layers.activations import ActivationName
from .base import Block
from .conv import Conv, KernelSize
from .registry import register_block

SIX_SCALES: tuple[KernelSize, ...] = (1, 3, 5, 7, (1, 3), (3, 1))


@register_block("multi_scale_conv")
class MultiScaleConv(Block):
    """Parallel convolutions of several sizes, summed; folds into one convolution.

    The default sizes are the six of MSF-ACA (section 2.1). The kernels are summed rather than their outputs,
    so training costs one convolution too, with the same values and gradients.
    """

    local = True

    def __init__(
        self,
        in_channels: int,
        channels: int | None = None,
        kernels: Sequence[KernelSize] = SIX_SCALES,
        depthwise: bool = False,
        activation: ActivationName = "none",
        init_scale: float = 1.0,
    ) -> None:
        if not kernels:
            raise LowlightError("kernels is empty")
        groups = in_channels if depthwise else 1
        each = init_scale * len(kernels) ** -0.5
        branches = [Conv(in_channels, channels, kernel, groups=groups, init_scale=each) for kernel in kernels]
        padding = (max(branch.padding[0] for branch in branches), max(branch.padding[1] for branch in branches))
        super().__init__(branches[0].out_channels, reach=max(padding))
        self.branches = nn.ModuleList(branches)
        self.padding, self.groups, self.activation = padding, groups, activation

    def _merged(self) -> tuple[Tensor, Tensor]:
        weights, biases = [], []
        for branch in self.branches:
            assert isinstance(branch, Conv)
            rows, columns = self.padding[0] - branch.padding[0], self.padding[1] - branch.padding[1]
            weights.append(F.pad(branch.weight, (columns, columns, rows, rows)) if rows or columns else branch.weight)
            biases.append(branch.bias)
        return sum(weights[1:], weights[0]), sum(biases[1:], biases[0])

    def forward(self, x: Tensor) -> Tensor:
        return convolve(x, *self._merged(), 1, self.groups, self.activation)

    def folded(self) -> Conv:
        return Conv.holding(*self._merged(), self.groups, self.activation)
