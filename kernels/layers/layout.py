"""Layers that only move values."""

from collections.abc import Sequence
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...common.errors import LowlightError
from .gate import eager_on_cpu, inferring
from .launch import allocate, is_planar, launch


def place(sources: Sequence[Tensor], targets: Sequence[Tensor], addends: Sequence[Tensor] = ()) -> None:
    """Copy each source, plus its addend, into its target, whatever their layouts. All are one size."""
    if not eager_on_cpu(*sources, *addends) or any(
        given and [tensor.shape for tensor in given] != [target.shape for target in targets]
        for given in (sources, addends)
    ):
        raise LowlightError("a local block must return float32 maps of its declared channels and scale")
    launch("place", targets[0], sources, addends, targets)


def _copied(x: Tensor, planar: bool) -> Tensor:
    out = allocate(x, x.shape, planar)
    place([x], [out])
    return out


class _Relayout(torch.autograd.Function):
    @staticmethod
    def forward(ctx: Any, x: Tensor, planar: bool) -> Tensor:
        ctx.was_planar = is_planar(x)
        return _copied(x, planar)

    @staticmethod
    def backward(ctx: Any, grad: Tensor) -> tuple[Tensor, None]:
        return laid_out(grad, ctx.was_planar), None


def laid_out(x: Tensor, planar: bool) -> Tensor:
    """On a CPU, `x` with its pixels (`planar`) or its channels innermost. Its gradient keeps the layout of `x`."""
    axis = -1 if planar else -3
    # Strides are quicker to read than the gate is to ask, but a compiler would tie its graph to them.
    if torch.compiler.is_compiling() or x.stride(axis) == 1 or not eager_on_cpu(x) or x.shape[axis] == 1:
        return x
    return _Relayout.apply(x, planar) if torch.is_grad_enabled() else _copied(x, planar)


def joined_shape(parts: Sequence[Tensor]) -> tuple[int, ...] | None:
    """None if they do not fit together, which PyTorch is then left to say."""
    batch, _, *size = parts[0].shape
    if any(part.shape != (batch, part.shape[1], *size) for part in parts):
        return None
    return batch, sum(part.shape[1] for part in parts), *size


def join(parts: Sequence[Tensor], residual: Tensor | None = None) -> Tensor:
    """`residual + cat(parts)` along the channels, in one pass."""
    shape = joined_shape(parts) if inferring(*parts, residual) else None
    if shape is None or (residual is not None and residual.shape != shape):
        joined = torch.cat(list(parts), 1)
        return joined if residual is None else residual + joined
    out, widths = allocate(parts[0], shape, all(map(is_planar, parts))), [part.shape[1] for part in parts]
    place(parts, out.split_with_sizes(widths, 1), () if residual is None else residual.split_with_sizes(widths, 1))
    return out


def add_enlarged(fine: Tensor, coarse: Tensor, factor: int) -> Tensor:
    """`fine` plus `coarse`, each pixel of which is repeated `factor` times each way."""
    if not inferring(fine, coarse) or fine.shape != (*coarse.shape[:2], *(side * factor for side in coarse.shape[2:])):
        # Autocast would widen the result, and with it every later sum, to float32.
        with torch.autocast(fine.device.type, enabled=False):
            return fine + F.interpolate(coarse, scale_factor=factor)
    out = allocate(fine, fine.shape, is_planar(fine))
    places = [(..., slice(y, None, factor), slice(x, None, factor)) for y in range(factor) for x in range(factor)]
    launch("place", out, [coarse] * len(places), [fine[at] for at in places], [out[at] for at in places])
    return out


def pixel_unshuffle(x: Tensor, factor: int) -> Tensor:
    """On a CPU the result is channels_last, as the convolution after it wants."""
    if not inferring(x) or x.shape[2] % factor or x.shape[3] % factor:
        return F.pixel_unshuffle(x, factor)
    batch, channels, height, width = x.shape
    out = allocate(x, (batch, channels * factor**2, height // factor, width // factor), planar=False)
    launch("pixel_unshuffle", x, out, laid_out(x, planar=True))
    return out


def pixel_shuffle(x: Tensor, factor: int) -> Tensor:
    """On a CPU the result is planar, like the photo that it usually joins."""
    if not inferring(x) or x.shape[1] % factor**2:
        return F.pixel_shuffle(x, factor)
    batch, channels, height, width = x.shape
    out = allocate(x, (batch, channels // factor**2, height * factor, width * factor), planar=True)
    launch("pixel_shuffle", x, x, out)
    return out
