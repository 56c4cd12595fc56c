"""The tone ops in Triton. A small kernel makes each image's curve, and one pass applies it to (channels, pixels) tiles.

The backward pass sums the curve's gradient over each tile, and the small kernel takes those sums back to the settings.
"""

from dataclasses import dataclass
from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..tensors import ceil_div
from ..triton_common import OPTIONS, kernel
from ..triton_maps import at_least, read, run_of_pixels, strided, tanh, write
from .triton_curve import KNEE, LATITUDE, LIFT, LOG_GAIN, OFFSET, SATURATION, SLOPE, STEPS, TOE, tone_curve

_PIXELS = tl.constexpr(256)


@dataclass(frozen=True)
class ToneSpec:
    """What the kernels are compiled for, which is a block and not a size."""

    channels: int
    lanes: int  # the channels, rounded up to a power of two
    view_lanes: int
    steps: int
    follows_light: bool

    def __repr__(self) -> str:  # Triton makes it part of function names
        return f"{self.channels}_{self.view_lanes}_{self.steps}_{self.follows_light}"


def forward(
    image: Tensor,
    settings: Tensor,
    overview: Tensor,
    light: Tensor | None,
    local: Tensor | None,
    follows_light: bool,
    out: Tensor,
) -> None:
    spec, tiles, curve = _curve(image, settings, overview, local, follows_light)
    _forward[(len(image) * tiles,)](*map(strided, (image, light, out)), curve, *image.shape[2:], tiles, spec, **OPTIONS)


def backward(
    grad: Tensor,
    image: Tensor,
    settings: Tensor,
    overview: Tensor,
    light: Tensor | None,
    local: Tensor | None,
    follows_light: bool,
    grad_image: Tensor | None,
    grad_settings: Tensor | None,
    grad_light: Tensor | None,
    grad_local: Tensor | None,
) -> None:
    spec, tiles, curve = _curve(image, settings, overview, local, follows_light)
    sums = curve.new_empty((*curve.shape[:2], tiles, spec.lanes))
    maps = map(strided, (image, light, grad, grad_image, grad_light))
    _backward[(len(image) * tiles,)](*maps, curve, sums, *image.shape[2:], tiles, spec, **OPTIONS)
    inputs = map(strided, (settings, overview, local))
    gradients = map(strided, (torch.empty_like(settings) if grad_settings is None else grad_settings, grad_local))
    tone_curve[(len(image),)](*inputs, None, sums, *gradients, *overview.shape[1:], tiles, spec, **OPTIONS)


def _curve(
    image: Tensor, settings: Tensor, overview: Tensor, local: Tensor | None, follows_light: bool
) -> tuple[ToneSpec, int, Tensor]:
    images, channels, height, width = image.shape
    lanes, view_lanes = (triton.next_power_of_2(x.shape[1]) for x in (image, overview))
    spec = ToneSpec(channels, lanes, view_lanes, (settings.shape[1] - 3) // channels - 2, follows_light)
    tiles = ceil_div(height * width, _PIXELS.value)
    curve = image.new_empty((images, STEPS.value + spec.steps, lanes), dtype=torch.float32)
    inputs = map(strided, (settings, overview, local))
    tone_curve[(images,)](*inputs, curve, None, None, None, *overview.shape[1:], tiles, spec, **OPTIONS)
    return spec, tiles, curve


@triton.jit
def _tile(
    curves: tl.tensor, height: tl.tensor, width: tl.tensor, tiles: tl.tensor, spec: tl.constexpr
) -> tuple[Any, ...]:
    """This program's coordinates in the image and in the light, and where the first row of its curve is."""
    image, channel = (tl.program_id(0) // tiles).to(tl.int64), tl.arange(0, spec.lanes)[:, None]
    y, x, exists = run_of_pixels(tl.program_id(0) % tiles, height, width, _PIXELS)
    curve = curves + image * ((STEPS + spec.steps) * spec.lanes) + channel
    return (image, channel, y, x, exists & (channel < spec.channels)), (image, 0, y, x, exists), curve


@triton.jit
def _row(curve: tl.tensor, row: tl.constexpr, spec: tl.constexpr) -> tl.tensor:
    return tl.load(curve + row * spec.lanes)


@triton.jit
def _shade(light: tl.tensor, curve: tl.tensor, spec: tl.constexpr) -> tuple[Any, ...]:
    """From -1 to 1, and its slope in offset + slope * light."""
    bend: tl.constexpr = 0.55 if spec.follows_light else 0.0
    t = _row(curve, OFFSET, spec) + _row(curve, SLOPE, spec) * light
    shade = tanh(t + bend * t * t * t)
    return shade, (1.0 - shade * shade) * (1.0 + 3 * bend * t * t)


@triton.jit
def _expose(pixel: tl.tensor, shade: tl.tensor, curve: tl.tensor, spec: tl.constexpr) -> tuple[Any, ...]:
    """The lifted pixel, its gain, the root of the shoulder's discriminant, and the pixel after 0, 1, ... steps."""
    level = at_least(pixel, 1e-6)
    x = pixel + _row(curve, LIFT, spec) * (1.0 - pixel) * (level / (level + _row(curve, TOE, spec)))
    gain = tl.exp(_row(curve, LOG_GAIN, spec) + _row(curve, LATITUDE, spec) * shade)
    softened = (1.0 - _row(curve, KNEE, spec)) * x
    difference = gain * x - (1.0 - softened)
    root = tl.sqrt(at_least(difference * difference + 4.0 * gain * softened * (1.0 - x), 1e-8))
    y = at_least(2.0 * gain * x / (gain * x + (1.0 - softened) + root), -0.25)
    history: tl.tuple = (y,)
    for step in tl.static_range(tl.constexpr(spec.steps)):
        y += _row(curve, STEPS + step, spec) * y * (1.0 - y)
        history += (y,)
    return x, gain, root, history


@kernel
def _forward(
    image: tl.tuple,
    light: tl.tuple | None,
    out: tl.tuple,
    curves: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    tiles: tl.tensor,
    spec: tl.constexpr,
) -> None:
    at, light_at, curve = _tile(curves, height, width, tiles, spec)
    shade = 0.0 if light is None else _shade(read(light, *light_at), curve, spec)[0]
    y = _expose(read(image, *at), shade, curve, spec)[3][spec.steps]  # the lanes without a channel stay zero
    chroma = y - tl.sum(y, 0) / spec.channels
    write(out, *at, y + _row(curve, SATURATION, spec) * chroma * (1.0 - y))


@triton.jit
def _store_sum(sums: tl.tensor, tiles: tl.tensor, row: tl.constexpr, values: tl.tensor, spec: tl.constexpr) -> None:
    image, tile = (tl.program_id(0) // tiles).to(tl.int64), tl.program_id(0) % tiles
    first = ((image * (STEPS + spec.steps) + row) * tiles + tile) * spec.lanes
    tl.store(sums + first + tl.arange(0, spec.lanes), tl.sum(values, 1))


@kernel
def _backward(
    image: tl.tuple,
    light: tl.tuple | None,
    grad: tl.tuple,
    grad_image: tl.tuple | None,
    grad_light: tl.tuple | None,
    curves: tl.tensor,
    sums: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    tiles: tl.tensor,
    spec: tl.constexpr,
) -> None:
    at, light_at, curve = _tile(curves, height, width, tiles, spec)
    pixel, g, shade = read(image, *at), read(grad, *at), 0.0
    if light is not None:
        lights = read(light, *light_at)
        shade, shade_slope = _shade(lights, curve, spec)
    x, gain, root, history = _expose(pixel, shade, curve, spec)

    y, saturation = history[spec.steps], _row(curve, SATURATION, spec)
    chroma = y - tl.sum(y, 0) / spec.channels
    _store_sum(sums, tiles, SATURATION, g * chroma * (1.0 - y), spec)
    of_grey = saturation * tl.sum(g * (1.0 - y), 0) / spec.channels
    g = tl.where(at[4], g + g * saturation * (1.0 - y - chroma) - of_grey, 0.0)
    for step in tl.static_range(tl.constexpr(spec.steps - 1), -1, -1):
        y = history[step]
        _store_sum(sums, tiles, STEPS + step, g * y * (1.0 - y), spec)
        g *= 1.0 + _row(curve, STEPS + step, spec) * (1.0 - 2.0 * y)

    # By differentiating the shoulder's quadratic, whose slope in y is minus the root of its discriminant.
    g = tl.where(y <= -0.25, 0.0, g / root)
    of_log_gain = g * gain * (1.0 - y) * x
    _store_sum(sums, tiles, LOG_GAIN, of_log_gain, spec)
    _store_sum(sums, tiles, LATITUDE, of_log_gain * shade, spec)
    _store_sum(sums, tiles, KNEE, g * y * (y - x), spec)
    if light is not None:
        of_t = of_log_gain * _row(curve, LATITUDE, spec) * shade_slope
        _store_sum(sums, tiles, OFFSET, of_t, spec)
        _store_sum(sums, tiles, SLOPE, of_t * lights, spec)
        if grad_light is not None:
            write(grad_light, *light_at, tl.sum(of_t * _row(curve, SLOPE, spec), 0))
    g *= gain * (1.0 - y) + y * (1.0 - _row(curve, KNEE, spec))

    level, toe = at_least(pixel, 1e-6), _row(curve, TOE, spec)
    share = level / (level + toe)
    _store_sum(sums, tiles, LIFT, g * share * (1.0 - pixel), spec)
    if grad_image is not None:
        share_slope = tl.where(pixel < 1e-6, 0.0, toe / ((level + toe) * (level + toe)))
        write(grad_image, *at, g + g * _row(curve, LIFT, spec) * (share_slope * (1.0 - pixel) - share))
