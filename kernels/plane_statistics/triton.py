"""Plane statistics in Triton: programs reduce parts of a plane, then one merges the parts."""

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
    load_partials,
    pack,
    plane_moments,
    store,
    store_moments,
    store_partial,
    this_program,
    tile_at,
    unpack,
    zeros,
)

FORWARD = Tuning(elements=8, occupancy=4)
BACKWARD = Tuning(elements=16)
_FIELDS = tl.constexpr(5)  # the moments, the maximum and its ties
_PREFETCH = tl.constexpr(4)  # tiles in flight: with one map to read, a single tile leaves the memory idle


def forward(x: Tensor, mean: Tensor, var: Tensor, maximum: Tensor, ties: Tensor) -> None:
    config = launch_config(FORWARD, x)
    partials = x.new_empty((mean.numel(), _FIELDS.value, config.splits), dtype=torch.float32)
    launch(_partial_moments, config, (x,), partials)
    _merge[(mean.numel(),)](partials, config.splits, mean, var, maximum, ties, **OPTIONS)


def backward(
    grad_mean: Tensor | None,
    grad_var: Tensor | None,
    grad_max: Tensor | None,
    x: Tensor,
    mean: Tensor,
    maximum: Tensor,
    ties: Tensor,
    grad_x: Tensor,
) -> None:
    grads: list[Any] = []
    for grad in (grad_mean, grad_var, grad_max):  # one that is absent is taken as 0, so any table can stand for it
        table = mean if grad is None else grad
        grads += [table, pack(*table.stride()[:2], grad is not None)]
    launch_pointwise(_backward, BACKWARD, (x, grad_x), *grads, mean, maximum, ties)


@triton.jit
def _merge_maxima(maxima: tl.tensor, ties: tl.tensor) -> tuple[Any, ...]:
    """Along the first axis. `tl.max` skips a NaN, so it is added back."""
    nan = tl.sum(tl.where(maxima != maxima, maxima, 0.0), 0)
    maximum = tl.max(maxima, 0) + nan
    return maximum, tl.sum(tl.where(maxima == maximum, ties, 0.0), 0)


@kernel
def _partial_moments(x: tl.tuple, sizes: tl.tuple, spec: tl.constexpr, partials: tl.tensor) -> None:
    program = this_program(sizes, spec)
    ties = zeros(program, spec)
    moments = ties, ties
    maximum = ties - float("inf")
    seen = 0.0
    for first in range(program.split, program.tiles, program.splits * _PREFETCH):
        loaded: tl.tuple = ()
        for ahead in tl.static_range(_PREFETCH):
            tile = tile_at(program, first + program.splits * ahead, spec)
            loaded += ((load(x, tile, spec), tile.inside),)
        for ahead in tl.static_range(_PREFETCH):
            values, inside = loaded[ahead]
            moments = add_sample(moments, values, inside, seen)
            seen += 1.0
            ties = tl.where(inside & (values >= maximum), tl.where(values > maximum, 1.0, ties + 1.0), ties)
            maximum = tl.where(inside, tl.maximum(maximum, values, tl.PropagateNan.ALL), maximum)
    store_moments(partials, _FIELDS, program, spec, moments)
    maximum, ties = _merge_maxima(maximum, ties)
    store_partial(partials, program, 3, _FIELDS, maximum)
    store_partial(partials, program, 4, _FIELDS, ties)


@kernel
def _merge(
    partials: tl.tensor, splits: tl.tensor, mean: tl.tensor, var: tl.tensor, maximum: tl.tensor, ties: tl.tensor
) -> None:
    plane = tl.program_id(0)
    plane_mean, plane_var = plane_moments(partials, splits, _FIELDS)
    tl.store(mean + plane, plane_mean)
    tl.store(var + plane, plane_var)
    counts = load_partials(partials, splits, 0, _FIELDS)
    maxima = tl.where(counts > 0, load_partials(partials, splits, 3, _FIELDS), -float("inf"))
    plane_maximum, plane_ties = _merge_maxima(maxima, load_partials(partials, splits, 4, _FIELDS))
    tl.store(maximum + plane, plane_maximum)
    tl.store(ties + plane, plane_ties)


@triton.jit
def _upstream(grad: tl.tensor, strides: tl.tuple, program: Program) -> tl.tensor:
    offsets = program.image * unpack(strides[0]) + program.channel.to(tl.int64) * unpack(strides[1])
    return tl.where(strides[2] > 0, tl.load(grad + offsets, program.exists, 0.0), 0.0)


@kernel
def _backward(
    x: tl.tuple,
    grad_x: tl.tuple,
    sizes: tl.tuple,
    spec: tl.constexpr,
    grad_mean: tl.tensor,
    grad_mean_strides: tl.tuple,
    grad_var: tl.tensor,
    grad_var_strides: tl.tuple,
    grad_max: tl.tensor,
    grad_max_strides: tl.tuple,
    mean: tl.tensor,
    maximum: tl.tensor,
    ties: tl.tensor,
) -> None:
    program = this_program(sizes, spec)
    tile = tile_at(program, program.split, spec)
    values = load(x, tile, spec)
    share = 1.0 / program.pixels.to(tl.float32)
    level = _upstream(grad_mean, grad_mean_strides, program) * share
    slope = _upstream(grad_var, grad_var_strides, program) * (2.0 * share)
    peak = _upstream(grad_max, grad_max_strides, program) / tl.load(ties + program.plane, program.exists, 1.0)
    centred = values - tl.load(mean + program.plane, program.exists, 0.0)
    at_peak = values == tl.load(maximum + program.plane, program.exists, 0.0)
    store(grad_x, tile, spec, level + slope * centred + tl.where(at_peak, peak, 0.0))
