"""The public function for the fused losses, and its registered ops."""

from collections.abc import Mapping
from functools import partial
from typing import Any

from torch import Tensor

from ...common.errors import LowlightError, unknown
from ..backends import fused_request, implementation
from ..registration import register
from ..ssim.op import check_windows
from ..tensors import check_shape, new_map, promoted, widened
from . import reference
from .reference import TERMS

SUMS = 8  # for each image, which the backward pass needs: `LossSum` in csrc/cpu/image_losses.h


def image_losses(
    image: Tensor, target: Tensor, weights: Mapping[str, float], stability: float = 1e-3
) -> tuple[Tensor, dict[str, Tensor]]:
    """The weighted sum of losses on (N, 3, H, W) images, and each loss by itself, detached. All are float32 or better.

    `weights` names any of l1, spatial, colour, gradient_structure (whose constant is `stability`), saturation and
    ssim. A loss with a weight of 0 is left out. `target` gets no gradient.

    >>> import torch
    >>> total, values = image_losses(torch.zeros(1, 3, 4, 4), torch.ones(1, 3, 4, 4), {"l1": 2, "colour": 5})
    >>> total.item(), values["l1"].item()
    (2.0, 1.0)
    """
    image, target = map(widened, promoted(image=image, target=target))
    check_shape("target", target, image.shape)
    if image.shape[1] != 3 or image.numel() == 0:
        raise LowlightError(f"image must be (N, 3, H, W) and not empty, but is {tuple(image.shape)}")
    for name in weights:
        if name not in TERMS:
            raise LowlightError(unknown("loss", name, TERMS))
    if weights.get("ssim"):
        check_windows(image)
    listed, target = [float(weights.get(name, 0)) for name in TERMS], target.detach()
    if request := fused_request("image_losses", image):
        total, values, _ = _forward(image, target, listed, stability, request)
    else:
        total, values = reference.image_losses(image, target, listed, stability)
    return total, {name: values[index] for index, name in enumerate(TERMS) if listed[index]}


def _new_losses(
    image: Tensor, target: Tensor, weights: list[float], stability: float, request: str
) -> tuple[Tensor, Tensor, Tensor]:
    return image.new_empty(()), image.new_empty(len(TERMS)), image.new_empty((image.shape[0], SUMS))


def _fill_losses(
    outputs: tuple[Tensor, ...], image: Tensor, target: Tensor, weights: list[float], stability: float, request: str
) -> None:
    scores = image.new_empty(len(image))
    if weights[-1]:
        implementation("ssim", request, image).forward(image, target, scores)
    implementation("image_losses", request, image).forward(image, target, weights, stability, scores, *outputs)


def _new_gradient(
    grad: Tensor, image: Tensor, target: Tensor, sums: Tensor, weights: list[float], stability: float, request: str
) -> Tensor:
    return new_map(image)


def _fill_gradient(grad_image: Tensor, grad: Tensor, image: Tensor, target: Tensor, *others: Any) -> None:
    sums, weights, stability, request = others
    if weights[-1]:  # the gradient of the summed scores, which the next kernel weights and adds to
        implementation("ssim", request, image).backward(grad.expand(len(image)), image, target, grad_image)
    implementation("image_losses", request, image).backward(grad, image, target, sums, weights, stability, grad_image)


def _save(ctx: Any, inputs: tuple[Any, ...], output: tuple[Tensor, ...]) -> None:
    image, target, *ctx.settings = inputs
    ctx.save_for_backward(image, target, output[2])
    ctx.mark_non_differentiable(*output[1:])
    ctx.set_materialize_grads(False)  # zeros for the other outputs would cost two launches


def _differentiate(ctx: Any, grad: Tensor | None, *_: Any) -> tuple[Tensor | None, ...]:
    return None if grad is None else _backward(grad, *ctx.saved_tensors, *ctx.settings), None, None, None, None


def _launches(own: int, *arguments: Any) -> int:
    weights = arguments[-3]
    return own + (2 if weights[-1] else 0)  # SSIM's, in either pass


_forward = register("image_losses", _new_losses, _fill_losses, _save, _differentiate, partial(_launches, 2))
_backward = register("image_losses_backward", _new_gradient, _fill_gradient, launches=partial(_launches, 1))
