"""Normalise-affine in CUDA C++ (csrc/norm_affine_forward.cu and norm_affine_backward.cu)."""

from collections.abc import Iterator
from functools import lru_cache
from typing import NamedTuple

import torch
from torch import Tensor

from ..cuda_common import (
    DeviceLimits,
    LaunchConfig,
    config_for_blocks,
    config_for_elements,
    device_limits,
    is_channels_last,
    launch_config,
    most_block_channels,
    with_even_rows,
)
from ..native import extension, run_on_gpu
from ..tensors import ceil_div
from .long_loops import backward_in_runs
from .stop import Stop

# Blocks for each multiprocessor in the backward passes, for one step and for more.
REDUCE_BLOCKS = {"step": 3, "loop": 2}
APPLY_BLOCKS = {"step": 24, "loop": 8}
REPLAY_ELEMENTS = 16  # for each thread

# What a step of the forward kernel costs, in the time that it spends on one element of each thread.
_MERGE_COST = 25
_ALL_REDUCE_COST = 45
_SPLIT_PIXEL_COST = 16  # a block that takes only b bytes of each pixel is slower by a factor of 1 + this / b


class Teams(NamedTuple):
    """How the forward kernel shares out the planes. A team is the blocks that share a group of them."""

    config: LaunchConfig
    at_once: int
    resident: int  # elements that each thread keeps on chip; 0 if the planes do not fit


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
    for table in (mean, var):  # the kernels leave out the steps past a stop
        table.zero_()
    maps = *with_even_rows(x, alpha, beta), out
    channels_last, trace = is_channels_last(maps[0]), (mean, var, depth, steps, eps)
    config, teams, resident = plan_teams(x.shape, channels_last, x.element_size(), device_limits(x.device))
    words = teams * 2 * config.block_channels * config.splits if config.splits > 1 else 0
    team_moments = x.new_zeros(words, dtype=torch.int64)
    stop = stop and stop._replace(patience=min(stop.patience, steps))
    # A team can stop only if it sees all of an image's channels. Otherwise it runs on, and stopped images are redone.
    stop_afterwards = stop is not None and config.groups > 1
    stop_inside = None if stop_afterwards else stop
    run_on_gpu("norm_affine_forward", config, teams, resident, team_moments, trace, stop_inside, *maps)
    if stop_afterwards:
        run_on_gpu("norm_affine_stop", *x.shape[:2], trace, stop)
    if stop_afterwards or not resident:
        config = config_for_elements(x.shape, channels_last, REPLAY_ELEMENTS)
        run_on_gpu("norm_affine_replay", config, resident > 0, trace, *maps)


def replay(
    x: Tensor, alpha: Tensor, beta: Tensor, mean: Tensor, var: Tensor, depth: Tensor, eps: float, out: Tensor
) -> None:
    config, trace = (
        config_for_elements(x.shape, is_channels_last(x), REPLAY_ELEMENTS),
        (mean, var, depth, mean.shape[1], eps),
    )
    run_on_gpu("norm_affine_replay", config, False, trace, *with_even_rows(x, alpha, beta), out)


def backward(
    grad: Tensor,
    x: Tensor,
    alpha: Tensor,
    beta: Tensor,
    mean: Tensor,
    var: Tensor,
    depth: Tensor,
    eps: float,
    *gradients: Tensor,
) -> None:
    images, steps, channels = mean.shape
    if steps > (longest := extension.cuda.HISTORY):
        backward_in_runs(replay, backward, longest, (grad, x, alpha, beta), (mean, var, depth, eps), gradients)
        return
    form, multiprocessors = "step" if steps == 1 else "loop", device_limits(x.device).multiprocessors
    reduce = config_for_blocks(x.shape, is_channels_last(x), REDUCE_BLOCKS[form] * multiprocessors, 16)
    apply = config_for_blocks(x.shape, is_channels_last(x), APPLY_BLOCKS[form] * multiprocessors, 8)
    scratch = mean.new_empty((images, channels, reduce.splits, 2)), mean.new_empty((images, steps, channels, 2))
    maps = *with_even_rows(grad, x, alpha, beta), *gradients
    run_on_gpu("norm_affine_backward", reduce, apply, *scratch, (mean, var, depth, steps, eps), *maps)


@lru_cache(maxsize=256)
def plan_teams(shape: torch.Size, channels_last: bool, element_size: int, device: DeviceLimits) -> Teams:
    """The cheapest way to keep the planes on chip or, if there is none, an even share of them for each block."""
    if options := list(_resident_options(shape, channels_last, element_size, device)):
        return min(options, key=lambda option: option[0])[1]
    cuda, block_channels = extension.cuda, most_block_channels(shape, channels_last)
    groups = shape[0] * ceil_div(shape[1], block_channels)
    sizes = range(min(device.multiprocessors, cuda.MAX_TEAM), 0, -1)
    size = min(sizes, key=lambda size: ceil_div(groups, device.multiprocessors // size) / size)
    span = min(ceil_div(shape[2] * shape[3], size), 2**30)
    config = launch_config(shape, channels_last, block_channels, cuda.TEAM_THREADS, span)
    return Teams(config, min(device.multiprocessors // size, groups), 0)


def _resident_options(
    shape: torch.Size, channels_last: bool, element_size: int, device: DeviceLimits
) -> Iterator[tuple[float, Teams]]:
    images, channels, height, width = shape
    cuda, packet = extension.cuda, 16 // element_size
    room = (device.shared_bytes - cuda.TEAM_STATIC_BYTES) // (2 * element_size * cuda.TEAM_THREADS)
    most = min(cuda.most_resident(element_size), room)
    whole = most_block_channels(shape, channels_last)
    # Of a pixel, a block takes no less than 16 bytes.
    for block_channels in [whole, *range(packet, whole, packet)] if channels_last else [1, 2, 4, 8, 16]:
        groups = images * ceil_div(channels, block_channels)
        splits_pixels = channels_last and block_channels < whole
        slowdown = 1 + _SPLIT_PIXEL_COST / (block_channels * element_size) if splits_pixels else 1
        for size in range(1, min(device.multiprocessors, cuda.MAX_TEAM) + 1):
            span = ceil_div(height * width, size)
            resident = ceil_div(span, cuda.TEAM_THREADS // block_channels * packet) * packet
            if resident > most:
                continue
            count = min(device.multiprocessors // size, groups)
            step = resident + _MERGE_COST + (_ALL_REDUCE_COST + size * block_channels / 100 if size > 1 else 0)
            config = launch_config(shape, channels_last, block_channels, cuda.TEAM_THREADS, span)
            yield ceil_div(groups, count) * step * slowdown, Teams(config, count, resident)
