"""Hands tensors to the C++ and CUDA extension, which knows nothing of torch."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

extension = import_module("._native", __package__)

_DTYPE_CODES = {torch.float32: 0, torch.float16: 1, torch.bfloat16: 2}  # DType in csrc/view.h


def view(tensor: Tensor) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    """An (N, C, H, W) tensor as the extension's `View`. The caller keeps the tensor alive."""
    return tensor.data_ptr(), _DTYPE_CODES[tensor.dtype], tensor.shape, tensor.stride()


def run_on_cpu(kernel: str, *arguments: Any) -> None:
    """Call a kernel of csrc/cpu/kernels.h on torch's threads. Maps go as views, and smaller tables as addresses."""
    packed = [
        (view(value) if value.ndim == 4 else value.data_ptr()) if isinstance(value, Tensor) else value
        for value in arguments
    ]
    getattr(extension.cpu, kernel)(torch.get_num_threads(), *packed)
