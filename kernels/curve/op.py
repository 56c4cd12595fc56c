"""The public curve function and its registered ops."""

from typing import Any

from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..registration import register
from ..tensors import check_shape, new_map, promoted
from . import reference


def iterative_curve(image: Tensor, params: Tensor) -> Tensor:
    """Apply `x + a * x * (1 - x)` once for each step's map `a`.

    `image` is (N, C, H, W) and `params` (N, steps * C, H, W); step p reads channels p * C to (p + 1) * C.
    With parameters in [-1, 1] the curve is monotone and maps [0, 1] onto itself.

    >>> iterative_curve(torch.full((1, 1, 1, 1), 0.25), torch.full((1, 1, 1, 1), 0.5)).item()
    0.34375
    """
    image, params = promoted(image=image, params=params)
    batch, channels, height, width = image.shape
    if channels == 0 or params.shape[1] == 0 or params.shape[1] % channels:
        raise LowlightError(f"params has {params.shape[1]} channels; it needs a multiple of the image's {channels}")
    check_shape("params", params, (batch, params.shape[1], height, width))
    request = fused_request("curve", image)
    return _forward(image, params, request) if request else reference.iterative_curve(image, params)


def _new_output(image: Tensor, params: Tensor, request: str) -> Tensor:
    return new_map(image)


def _fill_output(out: Tensor, image: Tensor, params: Tensor, request: str) -> None:
    implementation("curve", request, image).forward(image, params, out)


def _new_gradients(grad: Tensor, image: Tensor, params: Tensor, request: str) -> tuple[Tensor, Tensor]:
    return new_map(image), new_map(image, params.shape)


def _fill_gradients(gradients: tuple[Tensor, ...], grad: Tensor, image: Tensor, params: Tensor, request: str) -> None:
    implementation("curve", request, image).backward(grad, image, params, *gradients)


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    image, params, ctx.request = inputs
    ctx.save_for_backward(image, params)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    return *_backward(grad, *ctx.saved_tensors, ctx.request), None


_forward = register("curve", _new_output, _fill_output, _save, _differentiate)
_backward = register("curve_backward", _new_gradients, _fill_gradients)
