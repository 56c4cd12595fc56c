"""Normalise-affine in Triton.

Each step needs statistics of whole planes, so it is one pass over the maps. A pass recomputes the steps before it
from the inputs: that moves fewer bytes than storing them would, and nothing is rounded between steps.
"""

from typing import Any

import torch
import triton
import triton.language as tl
from torch import Tensor

from ..triton_common import (
    OPTIONS,
    Program,
    Tuning,
    add_sample,
    kernel,
    launch,
    launch_config,
    launch_pointwise,
    load,
    plane_moments,
    store,
    store_moments,
    store_partial,
    this_program,
    tile_at,
    zeros,
)
from .long_loops import backward_in_runs
from .stop import Stop

# One step waits on memory. The loop waits on arithmetic, and narrow loads give each thread fewer statistics to read.
MOMENTS = {"step": Tuning(elements=16, occupancy=8), "loop": Tuning(elements=8, vector=2, occupancy=8)}
APPLY = {"step": Tuning(elements=8), "loop": Tuning(elements=16, vector=2)}
SUMS = {"step": Tuning(elements=8, occupancy=8), "loop": Tuning(elements=4, vector=2, occupancy=8)}
GRADIENTS = {"step": Tuning(elements=8), "loop": Tuning(elements=4, vector=2)}
HISTORY = 10  # steps that the backward keeps in registers
_ONE_WARP = OPTIONS | {"num_warps": 1}


def _form(steps: int) -> str:
    return "step" if steps == 1 else "loop"


def forward(
    x: Tensor,
    alpha: Tensor,
    beta: Tensor,
    steps: int,
    eps: float,
    stop: Stop | None,
    out: Tensor,
    mean: Tensor,
    var: Tensor,
    depth: Tensor,
) -> None:
    images, channels = x.shape[:2]
    maps = (alpha, beta, x) if steps > 1 else (x, x, x)
    config = launch_config(MOMENTS[_form(steps)], *maps)
    partials = mean.new_empty((images * channels, 3, config.splits))
    if stop is not None:
        confidence, calm = mean.new_empty((images, steps)), depth.new_empty((images, steps))
    for step in range(steps):
        launch(_partial_moments, config, maps, mean, var, depth, steps, float(eps), step, partials, steps > 1)
        _merge[(images * channels,)](partials, config.splits, mean, var, depth, steps, channels, step, **OPTIONS)
        if stop is not None:
            rule = stop.weight, stop.bias, float(stop.threshold), min(stop.patience, steps)
            _stop[(images,)](mean, var, depth, steps, channels, step, confidence, calm, *rule, **_ONE_WARP)
    replay(x, alpha, beta, mean, var, depth, eps, out)


def replay(
    x: Tensor, alpha: Tensor, beta: Tensor, mean: Tensor, var: Tensor, depth: Tensor, eps: float, out: Tensor
) -> None:
    steps = mean.shape[1]
    launch_pointwise(_apply, APPLY[_form(steps)], (x, alpha, beta, out), mean, var, depth, steps, float(eps))


def backward(
    grad: Tensor,
    x: Tensor,
    alpha: Tensor,
    beta: Tensor,
    mean: Tensor,
    var: Tensor,
    depth: Tensor,
    eps: float,
    grad_x: Tensor,
    grad_alpha: Tensor,
    grad_beta: Tensor,
) -> None:
    images, steps, channels = mean.shape
    if steps > HISTORY:
        gradients = grad_x, grad_alpha, grad_beta
        backward_in_runs(replay, backward, HISTORY, (grad, x, alpha, beta), (mean, var, depth, eps), gradients)
        return
    maps = grad, alpha, beta, x
    config = launch_config(SUMS[_form(steps)], *maps)
    partials = mean.new_empty((images * channels, 2, config.splits))
    sums = mean.new_empty((images, steps, channels, 2))
    tables = mean, var, sums, depth, steps, float(eps), 1 if steps == 1 else HISTORY
    for step in reversed(range(steps)):
        launch(_partial_sums, config, maps, *tables, step, partials)
        torch.sum(partials.unflatten(0, (images, channels)), 3, out=sums[:, step])
    launch_pointwise(_gradients, GRADIENTS[_form(steps)], (*maps, grad_alpha, grad_beta, grad_x), *tables)


@triton.jit
def _entries(program: Program, steps: tl.tensor) -> tl.tensor:
    """Where step 0 of these planes lies in an (N, steps, C) table. Channels past the end repeat the last."""
    return program.image * steps * program.channels + tl.minimum(program.channel, program.channels - 1)


@triton.jit
def _normalised(x: tl.tensor, mean: tl.tensor, var: tl.tensor, eps: tl.tensor, entry: tl.tensor) -> tuple[Any, ...]:
    inverse_std = tl.rsqrt(tl.load(var + entry) + eps)
    return (x - tl.load(mean + entry)) * inverse_std, inverse_std


@triton.jit
def _affine_relu(normalised: tl.tensor, gain: tl.tensor, beta: tl.tensor) -> tl.tensor:
    # An explicit fma rounds alike in every kernel, so all passes agree on which elements the ReLU cut.
    return tl.maximum(tl.fma(gain, normalised, beta), 0.0, tl.PropagateNan.ALL)


@triton.jit
def _run_forward(
    x: tl.tensor, affine: tl.tuple, tables: tl.tuple, entry: tl.tensor, channels: tl.tensor, steps: tl.tensor
) -> tl.tensor:
    for step in range(steps):
        normalised, _ = _normalised(x, tables[0], tables[1], tables[2], entry + step * channels)
        x = _affine_relu(normalised, affine[0], affine[1])
    return x


@triton.jit
def _run_backward(
    grad: tl.tensor,
    x: tl.tensor,
    affine: tl.tuple,
    tables: tl.tuple,
    entry: tl.tensor,
    channels: tl.tensor,
    steps: tl.tensor,
    most: tl.constexpr,
) -> tuple[Any, ...]:
    """Go `steps` steps on from `x`, and bring `grad` back: the gradients of x, alpha and beta.

    The recursion unrolls as it compiles, which keeps each step's values in registers.
    """
    grad_alpha = tl.zeros_like(x)
    grad_beta = grad_alpha
    if most > 0:  # noqa: SIM102 (decided at compile time, the next at run time)
        if steps > 0:
            mean, var, eps, sums = tables
            normalised, inverse_std = _normalised(x, mean, var, eps, entry)
            y = _affine_relu(normalised, affine[0], affine[1])
            grad, grad_alpha, grad_beta = _run_backward(
                grad, y, affine, tables, entry + channels, channels, steps - 1, most - 1
            )
            # `y <= 0`, negated so that the compiler computes it again and does not hold `y` in a register.
            grad = tl.where(tl.fma(-affine[0], normalised, -affine[1]) >= 0.0, 0.0, grad)
            grad_alpha += grad * normalised
            grad_beta += grad
            mean_grad, mean_product = tl.load(sums + 2 * entry), tl.load(sums + 2 * entry + 1)
            grad = (_product(grad, affine[0]) - mean_grad - normalised * mean_product) * inverse_std
    return grad, grad_alpha, grad_beta


@triton.jit
def _product(a: tl.tensor, b: tl.tensor) -> tl.tensor:
    """`a * b`, rounded before whatever follows, so that taking its own mean from it leaves exactly zero."""
    return tl.fma(a, b, 0.0)


@kernel
def _partial_moments(
    alpha: tl.tuple,
    beta: tl.tuple,
    x: tl.tuple,
    sizes: tl.tuple,
    spec: tl.constexpr,
    mean: tl.tensor,
    var: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    eps: tl.tensor,
    step: tl.tensor,
    partials: tl.tensor,
    looped: tl.constexpr,
) -> None:
    """Partial moments of the input of `step`."""
    program = this_program(sizes, spec)
    if step < tl.load(depth + program.image, step > 0, 1):
        entry = _entries(program, steps)
        moments = zeros(program, spec), zeros(program, spec)
        seen = 0.0
        for index in range(program.split, program.tiles, program.splits):
            tile = tile_at(program, index, spec)
            values = load(x, tile, spec)
            if looped and step > 0:
                affine = load(alpha, tile, spec) + 1.0, load(beta, tile, spec)
                values = _run_forward(values, affine, (mean, var, eps), entry, program.channels, step)
            moments = add_sample(moments, values, tile.inside, seen)
            seen += 1.0
        store_moments(partials, 3, program, spec, moments)


@kernel
def _merge(
    partials: tl.tensor,
    splits: tl.tensor,
    mean: tl.tensor,
    var: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    channels: tl.tensor,
    step: tl.tensor,
) -> None:
    image, channel = (tl.program_id(0) // channels).to(tl.int64), tl.program_id(0) % channels
    tl.store(depth + image, steps, (step == 0) & (channel == 0))
    entry = (image * steps + step) * channels + channel
    if step < tl.load(depth + image, step > 0, 1):
        plane_mean, plane_var = plane_moments(partials, splits, 3)
        tl.store(mean + entry, plane_mean)
        tl.store(var + entry, plane_var)
    else:
        tl.store(mean + entry, 0.0)
        tl.store(var + entry, 0.0)


@kernel
def _stop(
    mean: tl.tensor,
    var: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    channels: tl.tensor,
    step: tl.tensor,
    confidences: tl.tensor,
    calm_steps: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    threshold: tl.tensor,
    patience: tl.tensor,
) -> None:
    """Decide whether an image's depth is `step`. It must run as one warp: it overwrites what it has read."""
    image = tl.program_id(0).to(tl.int64)
    row = image * steps + step
    if step < tl.load(depth + image):
        terms = tl.zeros((32,), tl.float32)
        for first in range(0, channels, 32):
            channel = first + tl.arange(0, 32)
            exists = channel < channels
            terms += tl.load(weight + channel, exists, 0.0) * tl.load(var + row * channels + channel, exists, 0.0)
        confidence = tl.sigmoid(tl.sum(terms) + tl.load(bias))
        change = tl.abs(confidence - tl.load(confidences + row - 1, step > 0, 0.0))
        calm = tl.where((step > 0) & (change < threshold), tl.load(calm_steps + row - 1, step > 0, 0) + 1, 0)
        tl.store(confidences + row, confidence)
        tl.store(calm_steps + row, calm)
        if calm >= patience:
            tl.store(depth + image, step)
            for first in range(0, channels, 32):
                channel = first + tl.arange(0, 32)
                tl.store(mean + row * channels + channel, 0.0, channel < channels)
                tl.store(var + row * channels + channel, 0.0, channel < channels)


@kernel
def _apply(
    x: tl.tuple,
    alpha: tl.tuple,
    beta: tl.tuple,
    out: tl.tuple,
    sizes: tl.tuple,
    spec: tl.constexpr,
    mean: tl.tensor,
    var: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    eps: tl.tensor,
) -> None:
    program = this_program(sizes, spec)
    tile = tile_at(program, program.split, spec)
    taken = tl.load(depth + program.image)
    values, affine = load(x, tile, spec), (load(alpha, tile, spec) + 1.0, load(beta, tile, spec))
    store(
        out,
        tile,
        spec,
        _run_forward(values, affine, (mean, var, eps), _entries(program, steps), program.channels, taken),
    )


@kernel
def _partial_sums(
    grad: tl.tuple,
    alpha: tl.tuple,
    beta: tl.tuple,
    x: tl.tuple,
    sizes: tl.tuple,
    spec: tl.constexpr,
    mean: tl.tensor,
    var: tl.tensor,
    sums: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    eps: tl.tensor,
    history: tl.constexpr,
    step: tl.tensor,
    partials: tl.tensor,
) -> None:
    """Partial means of `step`'s gradient in its normalised input, and of their product. Needs those of later steps."""
    program = this_program(sizes, spec)
    later = tl.load(depth + program.image) - step - 1
    if later >= 0:
        first = _entries(program, steps)
        entry = first + step * program.channels
        tables = mean, var, eps, sums
        grads = zeros(program, spec)
        products = grads
        # Hoisting every step's addresses out of this loop would spill registers.
        for index in tl.range(program.split, program.tiles, program.splits, disable_licm=True):
            tile = tile_at(program, index, spec)
            g, values = load(grad, tile, spec), load(x, tile, spec)
            affine = load(alpha, tile, spec) + 1.0, load(beta, tile, spec)
            if history > 1:
                values = _run_forward(values, affine, tables, first, program.channels, step)
            normalised, _ = _normalised(values, mean, var, eps, entry)
            y = _affine_relu(normalised, affine[0], affine[1])
            g = _run_backward(g, y, affine, tables, entry + program.channels, program.channels, later, history - 1)[0]
            g = tl.where(y <= 0.0, 0.0, g) * affine[0]
            grads += tl.where(tile.inside, g, 0.0)
            products += tl.where(tile.inside, g * normalised, 0.0)
        share = 1.0 / program.pixels.to(tl.float32)
        store_partial(partials, program, 0, 2, tl.sum(grads, 0) * share)
        store_partial(partials, program, 1, 2, tl.sum(products, 0) * share)


@kernel
def _gradients(
    grad: tl.tuple,
    alpha: tl.tuple,
    beta: tl.tuple,
    x: tl.tuple,
    grad_alpha: tl.tuple,
    grad_beta: tl.tuple,
    grad_x: tl.tuple,
    sizes: tl.tuple,
    spec: tl.constexpr,
    mean: tl.tensor,
    var: tl.tensor,
    sums: tl.tensor,
    depth: tl.tensor,
    steps: tl.tensor,
    eps: tl.tensor,
    history: tl.constexpr,
) -> None:
    program = this_program(sizes, spec)
    tile = tile_at(program, program.split, spec)
    taken = tl.load(depth + program.image)
    g, values = load(grad, tile, spec), load(x, tile, spec)
    affine = load(alpha, tile, spec) + 1.0, load(beta, tile, spec)
    tables = mean, var, eps, sums
    gradients = _run_backward(g, values, affine, tables, _entries(program, steps), program.channels, taken, history)
    store(grad_x, tile, spec, gradients[0])
    store(grad_alpha, tile, spec, gradients[1])
    store(grad_beta, tile, spec, gradients[2])
