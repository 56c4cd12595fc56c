from functools import partial
from typing import Any

import torch
from torch import Tensor, nn

from ...blocks import AICEB, AANBlock
from ...blocks.aan import POOLED_SCALE
from ...blocks.statistics import MEASURED, whole_image
from ...kernels.channel_gate.op import channel_gate
from ..batched_weights import can_merge, leave_unprepared
from ..composition import composed
from ..convolution import FastConv, is_linear, write_nchw
from ..table import is_pure, rewrites


@rewrites(AANBlock)
class FastAANBlock(AANBlock):
    reads_nchw = True  # the loop keeps one plane at a time in the cache

    def merge_convs(self) -> None:
        """The attention's convolution becomes part of one op, with the pooling before it and the scaling after."""
        conv: Any = self.attention
        channels = self.out_channels
        if is_pure(self) and can_merge(conv) and len(conv.terms) == 1:
            fits = (conv.weight.shape, conv.groups, conv.activation) == ((channels, 2 * channels, 1, 1), 1, "relu")
            if fits and whole_image() is MEASURED:
                leave_unprepared(conv)
                vars(self)["gates_in_one_op"] = True

    def coefficients(self, theta: Tensor) -> tuple[Tensor, Tensor]:
        if "gates_in_one_op" in vars(self):
            conv: Any = self.attention
            alpha = channel_gate(self.features(theta), conv.weight, conv.bias, POOLED_SCALE)
            return alpha, self.offset(alpha)
        if type(self.features) is not nn.Sequential or len(self.features) != 2:
            return super().coefficients(theta)
        dense, depthwise = self.features
        write_nchw(depthwise)
        if torch.is_grad_enabled() or not is_pure(self) or type(depthwise) is not FastConv:
            return super().coefficients(theta)
        features = depthwise(vars(self).get("composed_dense", dense)(theta))
        alpha = features.mul_(self.channel_weights(features)).relu_()
        return alpha, self.offset(alpha)


@rewrites(AICEB)
class FastAICEB(AICEB):
    reads_nchw = True


def run_composed(block: nn.Module, first: FastConv, x: Tensor, theta: Tensor, source: Tensor) -> Tensor:
    """`block(x, theta)`, where theta is `first(source)`."""
    layer: Any
    for layer in block.layers if type(block) is FastAICEB else [block]:
        is_known = type(layer) is FastAANBlock and type(layer.features) is nn.Sequential
        if is_known and is_linear(dense := layer.features[0]):
            vars(layer)["composed_dense"] = partial(composed, first, dense, source)
    return block(x, theta)
