"""AFAB for training, on channels_last maps.

Autograd would store a level's gradient from the weighted sum and its gradient from the mean, and then add them. Here
each level's gradient is written once.
"""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..blocks.afab import weighted_sum
from ..blocks.channel_conv import channel_conv
from .copying import to_format
from .gradients import by_autograd, needs_autograd
from .native import NHWC, empty, launch


def _weights(kernel: Tensor, mean: Tensor) -> Tensor:
    return torch.softmax(channel_conv(mean, kernel), 0)


def _formula(kernel: Tensor, *levels: Tensor) -> Tensor:
    return weighted_sum(levels, _weights(kernel, sum(levels[1:], levels[0]).mean((2, 3), keepdim=True)).unbind())


def _plane_sums(levels: Sequence[Tensor], factor: Tensor | None = None) -> Tensor:
    """Of each level, times `factor`: (levels, N, C, 1, 1)."""
    images, channels, height, _ = levels[0].shape
    rows = levels[0].new_empty(images, len(levels), height, channels)
    launch("row_sums", levels, factor, rows)
    return rows.sum(2).transpose(0, 1)[..., None, None]


class LevelSum(torch.autograd.Function):
    """`kernel` is the weight of the block's `ChannelConv`."""

    @staticmethod
    def forward(ctx: Any, kernel: Tensor, *levels: Tensor) -> Tensor:
        mean = _plane_sums(levels).sum(0) / levels[0][0, 0].numel()
        ctx.save_for_backward(mean, kernel, *levels)
        out = empty(levels[0], levels[0].shape, NHWC)
        launch("weighted_sum", levels, _weights(kernel, mean).permute(1, 0, 3, 2, 4)[..., 0].contiguous(), out)
        return out

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        mean, kernel, *levels = ctx.saved_tensors
        if needs_autograd(grad):
            return tuple(by_autograd(_formula, (kernel, *levels), grad))
        grad, leaves = to_format(grad, NHWC), [tensor.detach().requires_grad_() for tensor in (kernel, mean)]
        with torch.enable_grad():
            weights = _weights(*leaves)
        of_kernel, of_mean = torch.autograd.grad(weights, leaves, _plane_sums(levels, grad))
        of_pixel = of_mean / grad[0, 0].numel()
        return of_kernel, *(torch.addcmul(of_pixel, grad, by, out=empty(grad, grad.shape, NHWC)) for by in weights)
