"""The curve in Triton: one pass each way."""

import triton
import triton.language as tl
from torch import Tensor

from ..triton_common import Place, Spot, Tuning, kernel, launch_pointwise, load, locate, spot, store

FORWARD = Tuning(elements=4)
BACKWARD = Tuning(elements=4)
_RUN = tl.constexpr(8)  # steps whose parameters are loaded together, and whose inputs the backward keeps in registers


def forward(image: Tensor, params: Tensor, out: Tensor) -> None:
    launch_pointwise(_forward, FORWARD, (image, params, out), params.shape[1] // image.shape[1])


def backward(grad: Tensor, image: Tensor, params: Tensor, grad_image: Tensor, grad_params: Tensor) -> None:
    maps = grad, image, params, grad_params, grad_image
    launch_pointwise(_backward, BACKWARD, maps, params.shape[1] // image.shape[1])


@triton.jit
def _of_step(at: Spot, place: Place, step: tl.tensor, steps: tl.tensor) -> Spot:
    """A step's tile in the parameter maps, empty past the last step. (Triton reserves the name `params`.)"""
    channel = at.channel + step * place.channels
    return Spot(at.image, channel, at.start, at.width, tl.where(step < steps, at.inside, False))


@kernel
def _forward(
    image: tl.tuple, maps: tl.tuple, out: tl.tuple, extent: tl.tuple, tile: tl.constexpr, steps: tl.tensor
) -> None:
    place = locate(extent, tile)
    at = spot(place, place.split, tile)
    x = load(image, at, tile)
    for first in range(0, steps, _RUN):
        for offset in tl.static_range(_RUN):
            step = first + offset
            a = load(maps, _of_step(at, place, step, steps), tile)
            x = tl.where(step < steps, x + a * x * (1.0 - x), x)
    store(out, at, tile, x)


@kernel
def _backward(
    grad: tl.tuple,
    image: tl.tuple,
    maps: tl.tuple,
    grad_maps: tl.tuple,
    grad_image: tl.tuple,
    extent: tl.tuple,
    tile: tl.constexpr,
    steps: tl.tensor,
) -> None:
    place = locate(extent, tile)
    at = spot(place, place.split, tile)
    g = load(grad, at, tile)
    for first in range((steps - 1) // _RUN * _RUN, -1, -_RUN):
        x = load(image, at, tile)
        for earlier in range(first):
            x += load(maps, _of_step(at, place, earlier, steps), tile) * x * (1.0 - x)
        history: tl.tuple = ()
        for offset in tl.static_range(_RUN):
            a = load(maps, _of_step(at, place, first + offset, steps), tile)
            history += ((x, a),)
            x += a * x * (1.0 - x)
        for offset in tl.static_range(_RUN - 1, -1, -1):
            step = first + offset
            x, a = history[offset]
            store(grad_maps, _of_step(at, place, step, steps), tile, g * x * (1.0 - x))
            g = tl.where(step < steps, g * (1.0 + a * (1.0 - 2.0 * x)), g)
    store(grad_image, at, tile, g)
