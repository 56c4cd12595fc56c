"""The tails of attention blocks."""

from collections.abc import Sequence

import torch
from torch import Tensor

from .gate import inferring
from .launch import allocate, is_planar, launch
from .layout import joined_shape, laid_out


def channel_statistics(x: Tensor) -> Tensor:
    """The mean and the maximum over each pixel's channels, as (N, 2, H, W)."""
    if not inferring(x) or x.stride(1) != 1 or x.shape[1] % 4:
        return torch.cat([x.mean(1, keepdim=True), x.amax(1, keepdim=True)], 1)
    out = allocate(x, (len(x), 2, *x.shape[2:]), planar=True)
    launch("channel_statistics", x, x, out)
    return out


def merge(
    parts: Sequence[Tensor],
    factors: Sequence[Tensor | None],
    weight: Tensor,
    bias: Tensor,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor | None:
    """`residual + conv1x1(cat(part * factor))` in one pass, or None where the kernel does not apply.

    It takes factors for each channel, and one that is a one-channel map.
    """
    shape = joined_shape(parts) if inferring(*parts, *factors, weight, bias, residual, out) else None
    if shape is None or weight.shape[1:] != (shape[1], 1, 1) or bias.shape != weight.shape[:1]:
        return None
    batch, _, *size = shape
    shape, parts, factors, gate = (batch, len(weight), *size), list(parts), list(factors), None
    for index, (part, factor) in enumerate(zip(parts, factors, strict=True)):
        if factor is None or factor.shape == (*part.shape[:2], 1, 1):
            continue
        if gate is not None or factor.shape != (batch, 1, *size):
            return None
        gate, gated = factor.contiguous(), index
    if gate is not None:  # the kernel gates its first part
        weight = weight.roll(-sum(part.shape[1] for part in parts[:gated]), 1)
        parts, factors = parts[gated:] + parts[:gated], [None, *factors[gated + 1 :], *factors[:gated]]
    if any(tensor is not None and tensor.shape != shape for tensor in (residual, out)):
        return None

    out = allocate(parts[0], shape, all(map(is_planar, parts))) if out is None else out
    planar = out.stride(3) == 1
    if not planar and out.stride(1) != 1:
        return None
    parts = [laid_out(part, planar) for part in parts]
    residual = None if residual is None else laid_out(residual, planar)
    launch("merge", out, parts, factors, gate, weight.contiguous(), bias.contiguous(), residual, planar, out)
    return out
