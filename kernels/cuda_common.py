"""What the CUDA backends share: how maps are cut among blocks (see `Share` in csrc/cuda_common.cuh)."""

from collections.abc import Sequence
from functools import cache
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .native import extension
from .tensors import new_map

cuda = extension.cuda


class Device(NamedTuple):
    multiprocessors: int
    shared_bytes: int  # the most that one block can have


@cache
def describe(device: torch.device) -> Device:
    properties: Any = torch.cuda.get_device_properties(device)
    return Device(properties.multi_processor_count, properties.shared_memory_per_block_optin)


def stream(tensor: Tensor) -> int:
    return torch._C._cuda_getCurrentRawStream(tensor.device.index)


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def has_even_rows(tensor: Tensor) -> bool:
    """Whether one 32-bit stride leads through a plane. A crop has gaps between its rows."""
    height, width = tensor.shape[2:]
    down, across = tensor.stride()[2:]
    even = height == 1 or width == 1 or down == width * across
    return even and (across if width > 1 else down) < 2**29


def with_even_rows(*maps: Tensor) -> list[Tensor]:
    return [tensor if has_even_rows(tensor) else new_map(tensor).copy_(tensor) for tensor in maps]


def channels_inner(tensor: Tensor) -> bool:
    return tensor.shape[1] > 1 and tensor.stride(1) == 1


def widest(shape: Sequence[int], inner: bool) -> int:
    """The channels for a block: where they are innermost, an even share that is as large as may be."""
    return ceil_div(shape[1], ceil_div(shape[1], cuda.MAX_ACROSS)) if inner else 1


def cut(shape: Sequence[int], inner: bool, across: int, threads: int, span: int) -> Any:
    images, channels, height, width = shape
    pixels, groups = height * width, ceil_div(channels, across)
    span = min(span, pixels)
    return cuda.Cut(images, channels, pixels, inner, across, threads // across, groups, span, ceil_div(pixels, span))


def cut_by_elements(shape: Sequence[int], inner: bool, elements: int) -> Any:
    """A cut that gives each thread so many elements."""
    across = widest(shape, inner)
    return cut(shape, inner, across, cuda.THREADS, cuda.THREADS // across * elements)


def cut_by_blocks(shape: Sequence[int], inner: bool, blocks: int, least: int) -> Any:
    """A cut into at most so many blocks, if the planes allow, and in which a thread has a multiple of `least`."""
    images, channels, height, width = shape
    across = widest(shape, inner)
    splits = max(blocks // (images * ceil_div(channels, across)), 1)
    unit = cuda.THREADS // across * least
    span = min(ceil_div(height * width, splits), 2**30)
    return cut(shape, inner, across, cuda.THREADS, ceil_div(span, unit) * unit)
