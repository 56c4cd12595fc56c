"""The public tone functions and their registered ops."""

from typing import Any

from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..exposure import is_map_for, needs_gradient
from ..registration import register
from ..tensors import new_map, promoted
from . import reference


def tone(image: Tensor, settings: Tensor, overview: Tensor, shade: Tensor | None = None) -> Tensor:
    """The block `tone`. `settings` is (N, 3 + C * (2 + curve steps), 1, 1) and `shade` (N, 1, H, W)."""
    request = _request(image, settings, overview, shade, None)
    if request is None:
        return reference.tone(image, settings, overview, shade)
    return _forward(image, settings, overview, shade, None, False, request)


def local_tone(
    image: Tensor, settings: Tensor, overview: Tensor, illumination: Tensor | None = None, local: Tensor | None = None
) -> Tensor:
    """The block `local_tone`, for RGB. `illumination` is (N, 1, H, W) and `local` (N, 3, 1, 1)."""
    if illumination is None or local is None:
        illumination = local = None
    request = _request(image, settings, overview, illumination, local)
    if image.shape[1] != 3 or overview.shape[1] != 3:
        raise LowlightError(f"image and overview need 3 channels, not {image.shape[1]} and {overview.shape[1]}")
    if request is None:
        return reference.local_tone(image, settings, overview, illumination, local)
    return _forward(image, settings, overview, illumination, local, True, request)


def check_settings(channels: int, settings: int) -> None:
    if channels == 0 or settings < 3 + 3 * channels or (settings - 3) % channels:
        raise LowlightError(f"settings need 3 + {channels} * (2 + curve steps) channels, not {settings}")


def _request(
    image: Tensor, settings: Tensor, overview: Tensor, light: Tensor | None, local: Tensor | None
) -> str | None:
    """The kernels broadcast nothing, and give the overview no gradient. The reference does both."""
    promoted(image=image)
    batch, channels, height, width = image.shape
    check_settings(channels, settings.shape[1])
    request = fused_request("tone", image)
    if request is None or needs_gradient(overview):
        return None
    fits = (
        is_map_for(image, settings, (batch, settings.shape[1], 1, 1))
        and is_map_for(image, overview, (batch, *overview.shape[-3:]))
        and (light is None or is_map_for(image, light, (batch, 1, height, width)))
        and (local is None or is_map_for(image, local, (batch, 3, 1, 1)))
    )
    return request if fits else None


def _new_output(
    image: Tensor,
    settings: Tensor,
    overview: Tensor,
    light: Tensor | None,
    local: Tensor | None,
    follows_light: bool,
    request: str,
) -> Tensor:
    return new_map(image)


def _fill_output(out: Tensor, image: Tensor, *arguments: Any) -> None:
    implementation("tone", arguments[-1], image).forward(image, *arguments[:-1], out)


def _new_gradients(
    grad: Tensor,
    image: Tensor,
    settings: Tensor,
    overview: Tensor,
    light: Tensor | None,
    local: Tensor | None,
    follows_light: bool,
    wanted: list[bool],
    request: str,
) -> tuple[Tensor, Tensor, Tensor, Tensor]:
    """Of the image, settings, light and local settings. One that is not `wanted` is empty."""
    inputs = zip((image, settings, light, local), wanted, strict=True)
    first, second, third, fourth = (new_map(x) if x is not None and want else grad.new_empty(0) for x, want in inputs)
    return first, second, third, fourth


def _fill_gradients(gradients: tuple[Tensor, ...], grad: Tensor, image: Tensor, *arguments: Any) -> None:
    *inputs, wanted, request = arguments
    implementation("tone", request, image).backward(grad, image, *inputs, *_only(gradients, wanted))


def _only(gradients: tuple[Tensor, ...], wanted: list[bool]) -> list[Tensor | None]:
    return [gradient if want else None for gradient, want in zip(gradients, wanted, strict=True)]


def _save(ctx: Any, inputs: tuple[Any, ...], output: Tensor) -> None:
    *tensors, ctx.follows_light, ctx.request = inputs
    ctx.save_for_backward(*tensors)


def _differentiate(ctx: Any, grad: Tensor) -> tuple[Tensor | None, ...]:
    wanted = [ctx.needs_input_grad[index] for index in (0, 1, 3, 4)]
    gradients = _backward(grad, *ctx.saved_tensors, ctx.follows_light, wanted, ctx.request)
    image, settings, light, local = _only(gradients, wanted)
    return image, settings, None, light, local, None, None


_forward = register("tone", _new_output, _fill_output, _save, _differentiate, launches=2)
_backward = register("tone_backward", _new_gradients, _fill_gradients, launches=3)
