"""The public retouch function and its registered ops."""

from typing import Any

import torch
from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..exposure import is_map_for, needs_gradient
from ..registration import register
from ..tensors import new_map
from . import reference


def retouch(base: Tensor, correction: Tensor, photo: Tensor, factor: int = 1, falloff: int = 1) -> Tensor:
    """The block `retouch`. The correction is `factor` times smaller than the base and the photo."""
    check_correction(base.shape[1], correction.shape[1], factor)
    request = fused_request("retouch", base)
    if request and falloff >= 1 and _fits(base, correction, photo, factor) and not needs_gradient(photo):
        return _forward(base, correction, photo, falloff, request)
    return reference.retouch(base, correction, photo, factor, falloff).to(_dtype(base, correction, photo))


def check_correction(base: int, correction: int, factor: int) -> None:
    if correction != base * factor**2 and not reference.is_gated(base, correction, factor):
        with_gate = f", or {base * (factor**2 + 1)} with a gate" if factor > 1 else ""
        raise LowlightError(f"the correction needs {base * factor**2} channels{with_gate}, not {correction}")


def _fits(base: Tensor, correction: Tensor, photo: Tensor, factor: int) -> bool:
    """The kernels broadcast nothing."""
    if base.ndim != 4 or base.shape[2] % factor or base.shape[3] % factor:
        return False
    cells = base.shape[0], correction.shape[1], base.shape[2] // factor, base.shape[3] // factor
    return is_map_for(base, photo, base.shape) and is_map_for(base, correction, cells) and base.is_floating_point()


def _dtype(base: Tensor, correction: Tensor, photo: Tensor) -> torch.dtype:
    return torch.promote_types(torch.promote_types(base.dtype, correction.dtype), photo.dtype)


def _new_output(base: Tensor, correction: Tensor, photo: Tensor, falloff: int, request: str) -> Tensor:
    return new_map(base, dtype=_dtype(base, correction, photo))


def _fill_output(out: Tensor, base: Tensor, correction: Tensor, photo: Tensor, falloff: int, request: str) -> None:
    implementation("retouch", request, base).forward(base, correction, photo, falloff, out)


def _new_gradients(
    grad: Tensor, base: Tensor, correction: Tensor, photo: Tensor, falloff: int, request: str
) -> tuple[Tensor, Tensor]:
    return new_map(base), new_map(correction)


def _fill_gradients(gradients: tuple[Tensor, ...], grad: Tensor, *arguments: Any) -> None:
    *inputs, request = arguments
    implementation("retouch", request, grad).backward(grad, *inputs, *gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *maps, ctx.falloff, ctx.request = inputs
    ctx.save_for_backward(*maps)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad, *ctx.saved_tensors, ctx.falloff, ctx.request), None, None, None


_forward = register("retouch", _new_output, _fill_output, _save, _differentiate)
_backward = register("retouch_backward", _new_gradients, _fill_gradients)
