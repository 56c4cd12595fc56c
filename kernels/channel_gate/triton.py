"""The channel gate in Triton. Small kernels, a program to a plane, do the 1x1 convolution between the passes."""

import triton
import triton.language as tl
from torch import Tensor

from ..triton_common import (
    OPTIONS,
    Program,
    Tuning,
    kernel,
    launch,
    launch_config,
    launch_pointwise,
    load,
    load_partials,
    store,
    store_partial,
    this_program,
    tile_at,
    zeros,
)

POINTWISE, SUMS = Tuning(elements=8), Tuning(elements=8, occupancy=8)
_RUN = tl.constexpr(128)  # channels that a small kernel takes at a time


def forward(
    x: Tensor, weight: Tensor, bias: Tensor, scale: float, mean: Tensor, maximum: Tensor, gates: Tensor, out: Tensor
) -> None:
    _gates[(gates.numel(),)](mean, maximum, weight, bias, float(scale), x.shape[1], gates, **OPTIONS)
    launch_pointwise(_apply, POINTWISE, (x, out), gates)


def backward(
    grad: Tensor,
    x: Tensor,
    weight: Tensor,
    scale: float,
    tables: tuple[Tensor, ...],
    grad_x: Tensor,
    grad_weight: Tensor,
    grad_bias: Tensor,
) -> None:
    mean, maximum, ties, gates = tables
    config, planes = launch_config(SUMS, grad, x), gates.numel()
    partials, (of_scores, of_mean, of_max) = gates.new_empty((planes, config.splits)), gates.new_empty((3, planes))
    launch(_partial_products, config, (grad, x), partials)
    _score_gradients[(planes,)](partials, config.splits, gates, of_scores, **OPTIONS)
    inputs, outputs = (of_scores, mean, maximum, weight), (of_mean, of_max, grad_weight, grad_bias)
    _conv_gradients[(planes,)](*inputs, float(scale), x.shape[0], x.shape[1], *outputs, **OPTIONS)
    launch_pointwise(_gradient, POINTWISE, (grad, x, grad_x), gates, maximum, ties, of_mean, of_max)


@triton.jit
def _of_planes(table: tl.tensor, program: Program) -> tl.tensor:
    return tl.load(table + program.plane, program.exists, 1.0)


@kernel
def _gates(
    mean: tl.tensor,
    maximum: tl.tensor,
    weight: tl.tensor,
    bias: tl.tensor,
    scale: tl.tensor,
    channels: tl.tensor,
    gates: tl.tensor,
) -> None:
    plane = tl.program_id(0)
    output = plane % channels
    row, first_plane = weight + output.to(tl.int64) * 2 * channels, plane - output
    products = tl.zeros((_RUN,), tl.float32)
    for first in range(0, channels, _RUN):
        channel = first + tl.arange(0, _RUN)
        exists = channel < channels
        products += tl.load(row + channel, exists, 0.0) * tl.load(mean + first_plane + channel, exists, 0.0)
        largest = tl.load(maximum + first_plane + channel, exists, 0.0)
        products += tl.load(row + channels + channel, exists, 0.0) * largest
    tl.store(gates + plane, tl.maximum(scale * tl.sum(products) + tl.load(bias + output), 0.0, tl.PropagateNan.ALL))


@kernel
def _apply(x: tl.tuple, out: tl.tuple, sizes: tl.tuple, spec: tl.constexpr, gates: tl.tensor) -> None:
    program = this_program(sizes, spec)
    tile = tile_at(program, program.split, spec)
    store(out, tile, spec, tl.maximum(load(x, tile, spec) * _of_planes(gates, program), 0.0, tl.PropagateNan.ALL))


@kernel
def _partial_products(grad: tl.tuple, x: tl.tuple, sizes: tl.tuple, spec: tl.constexpr, partials: tl.tensor) -> None:
    program = this_program(sizes, spec)
    products = zeros(program, spec)
    for index in range(program.split, program.tiles, program.splits):
        tile = tile_at(program, index, spec)
        values = load(x, tile, spec)
        products += tl.where(values <= 0.0, 0.0, load(grad, tile, spec) * values)
    store_partial(partials, program, 0, 1, tl.sum(products, 0))


@kernel
def _score_gradients(partials: tl.tensor, splits: tl.tensor, gates: tl.tensor, of_scores: tl.tensor) -> None:
    """A score is a gate before its ReLU."""
    plane = tl.program_id(0)
    of_gate = tl.sum(load_partials(partials, splits, 0, 1))
    tl.store(of_scores + plane, tl.where(tl.load(gates + plane) <= 0.0, 0.0, of_gate))


@kernel
def _conv_gradients(
    of_scores: tl.tensor,
    mean: tl.tensor,
    maximum: tl.tensor,
    weight: tl.tensor,
    scale: tl.tensor,
    images: tl.tensor,
    channels: tl.tensor,
    of_mean: tl.tensor,
    of_max: tl.tensor,
    grad_weight: tl.tensor,
    grad_bias: tl.tensor,
) -> None:
    """Those of its plane's statistics. The first image's programs also each take a row of the weight."""
    plane = tl.program_id(0)
    own = plane % channels
    by_mean = tl.zeros((_RUN,), tl.float32)
    by_max = tl.zeros((_RUN,), tl.float32)
    for first in range(0, channels, _RUN):
        channel = first + tl.arange(0, _RUN)
        exists = channel < channels
        upstream = tl.load(of_scores + (plane - own) + channel, exists, 0.0)
        column = weight + channel.to(tl.int64) * 2 * channels + own
        by_mean += upstream * tl.load(column, exists, 0.0)
        by_max += upstream * tl.load(column + channels, exists, 0.0)
        if plane < channels:
            with_means = tl.zeros((_RUN,), tl.float32)
            with_maxima = tl.zeros((_RUN,), tl.float32)
            total = 0.0
            for image in range(images):
                of_score = tl.load(of_scores + image * channels + own)
                with_means += of_score * tl.load(mean + image * channels + channel, exists, 0.0)
                with_maxima += of_score * tl.load(maximum + image * channels + channel, exists, 0.0)
                total += of_score
            row = grad_weight + own.to(tl.int64) * 2 * channels
            tl.store(row + channel, scale * with_means, exists)
            tl.store(row + channels + channel, scale * with_maxima, exists)
            tl.store(grad_bias + own, total)
    tl.store(of_mean + plane, scale * tl.sum(by_mean))
    tl.store(of_max + plane, scale * tl.sum(by_max))


@kernel
def _gradient(
    grad: tl.tuple,
    x: tl.tuple,
    grad_x: tl.tuple,
    sizes: tl.tuple,
    spec: tl.constexpr,
    gates: tl.tensor,
    maximum: tl.tensor,
    ties: tl.tensor,
    of_mean: tl.tensor,
    of_max: tl.tensor,
) -> None:
    program = this_program(sizes, spec)
    tile = tile_at(program, program.split, spec)
    values = load(x, tile, spec)
    passed = tl.where(values <= 0.0, 0.0, load(grad, tile, spec) * _of_planes(gates, program))
    level = _of_planes(of_mean, program) / program.pixels.to(tl.float32)
    peak = _of_planes(of_max, program) / _of_planes(ties, program)
    store(grad_x, tile, spec, passed + level + tl.where(values == _of_planes(maximum, program), peak, 0.0))
