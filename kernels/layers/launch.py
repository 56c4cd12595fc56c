"""Allocates a layer's output and starts its kernel."""

from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor

from ..backends import implementation
from ..tensors import memory_format, new_map


def is_planar(x: Tensor) -> bool:
    return memory_format(x) == torch.contiguous_format


def allocate(like: Tensor, shape: Sequence[int], planar: bool) -> Tensor:
    return new_map(like, shape, layout=torch.contiguous_format if planar else torch.channels_last)


def launch(kernel: str, like: Tensor, *arguments: Any) -> None:
    implementation("layers", "cpu", like).run(kernel, *arguments)
