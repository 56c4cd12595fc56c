"""Moving values between maps and memory formats."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..common.errors import LowlightError
from ..kernels.tensors import memory_format
from .native import NCHW, common_format, empty, is_eager_cpu, launch

MIN_CONCAT_VALUES = 1024  # in the first part. Below this `torch.cat` is over before the kernel has started.


def copy_add(sources: Sequence[Tensor], targets: Sequence[Tensor], addends: Sequence[Tensor] = ()) -> None:
    """Copy each source, plus its addend, into its target, whatever their memory formats. All are one size."""
    if not is_eager_cpu(*sources, *addends) or any(
        given and [tensor.shape for tensor in given] != [target.shape for target in targets]
        for given in (sources, addends)
    ):
        raise LowlightError("a local block must return float32 maps of its declared channels and scale")
    launch("copy_add", sources, addends, targets)


def _copied(x: Tensor, layout: torch.memory_format) -> Tensor:
    out = empty(x, x.shape, layout)
    launch("copy_add", [x], [], [out])
    return out


class _ToFormat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, layout: torch.memory_format) -> Tensor:
        ctx.layout = memory_format(x)
        return _copied(x, layout)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return to_format(grad, ctx.layout), None


def to_format(x: Tensor, layout: torch.memory_format) -> Tensor:
    """`x` with its pixels or its channels innermost. Its gradient keeps the memory format of `x`."""
    axis = -1 if layout == NCHW else -3
    if x.stride(axis) == 1 or x.shape[axis] == 1 or not is_eager_cpu(x):
        return x
    return _ToFormat.apply(x, layout) if torch.is_grad_enabled() else _copied(x, layout)


def concat_shape(parts: Sequence[Tensor]) -> tuple[int, ...] | None:
    """None if they do not fit together, which PyTorch is then left to say."""
    batch, _, *size = parts[0].shape
    if any(part.shape != (batch, part.shape[1], *size) for part in parts):
        return None
    return batch, sum(part.shape[1] for part in parts), *size


def concat(parts: Sequence[Tensor], residual: Tensor | None = None) -> Tensor:
    """`residual + cat(parts)` along the channels, in one pass."""
    is_large = parts[0].numel() >= MIN_CONCAT_VALUES
    shape = concat_shape(parts) if is_large and is_eager_cpu(*parts, residual) else None
    if shape is None or (residual is not None and residual.shape != shape):
        joined = torch.cat(list(parts), 1)
        return joined if residual is None else residual + joined
    return _Concat.apply(shape, residual, *parts) if torch.is_grad_enabled() else _concat(shape, residual, parts)


def _concat(shape: Sequence[int], residual: Tensor | None, parts: Sequence[Tensor]) -> Tensor:
    out, widths = empty(parts[0], shape, common_format(parts)), [part.shape[1] for part in parts]
    addends = () if residual is None else residual.split_with_sizes(widths, 1)
    launch("copy_add", parts, addends, out.split_with_sizes(widths, 1))
    return out


class _Concat(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, shape: Sequence[int], residual: Tensor | None, *parts: Tensor) -> Tensor:
        ctx.widths = [part.shape[1] for part in parts]
        return _concat(shape, residual, parts)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
        return None, grad if ctx.needs_input_grad[1] else None, *grad.split_with_sizes(ctx.widths, 1)
