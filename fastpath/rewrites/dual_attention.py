from typing import Any

import torch
from torch import Tensor

from ...blocks import DualAttention
from ..convolution import conv_of_concat
from ..gradients import by_autograd, needs_autograd
from ..native import NHWC, empty, is_eager_cpu, launch
from ..table import rewrites


@rewrites(DualAttention)
class FastDualAttention(DualAttention):
    def forward(self, x: Tensor, residual: Tensor | None = None, out: Tensor | None = None) -> Tensor:
        gates = self.gates(x)
        return conv_of_concat(self.merge, [x] * len(gates), gates, residual, out)

    def pool_channels(self, x: Tensor) -> Tensor:
        if not is_eager_cpu(x):
            return _IndexedChannelPool.apply(x)
        if x.stride(1) != 1 or x.shape[1] % 4:
            return super().pool_channels(x)
        return _ChannelPool.apply(x, super().pool_channels)


class _ChannelPool(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, formula: Any) -> Tensor:
        out, ctx.formula = empty(x, (len(x), 2, *x.shape[2:])), formula
        launch("channel_pool", x, out)
        ctx.save_for_backward(x, out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        x, out = ctx.saved_tensors
        if needs_autograd(grad):
            return *by_autograd(ctx.formula, [x], grad), None
        grad_x = empty(x, x.shape, NHWC)
        launch("channel_pool_backward", grad, out, x, [], grad_x)
        return grad_x, None


class _IndexedChannelPool(torch.autograd.Function):
    """For any device. One channel gets the maximum's gradient, as with `torch.max`, which saves four ops on `amax`."""

    @staticmethod
    def forward(ctx: Any, x: Tensor) -> Tensor:
        largest, where = x.max(1, keepdim=True)
        ctx.save_for_backward(where)
        ctx.channels = x.shape[1]
        return torch.cat([x.mean(1, keepdim=True), largest], 1)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> Tensor:
        # With the channels last, so that the result is channels_last.
        (where,), (of_mean, of_max) = ctx.saved_tensors, grad.permute(0, 2, 3, 1).split(1, 3)
        spread = (of_mean / ctx.channels).expand(-1, -1, -1, ctx.channels)
        return spread.scatter_add(3, where.permute(0, 2, 3, 1), of_max).permute(0, 3, 1, 2)
