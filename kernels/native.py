"""Hands tensors to the C++ and CUDA extension, which knows nothing of torch."""

from importlib import import_module
from typing import Any

import torch
from torch import Tensor

from ..common.torch_internals import current_cuda_stream

extension = import_module("._native", __package__)

# DType in csrc/view.h
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.uint8, torch.uint16)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}


def view(tensor: Tensor) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    """A tensor as the extension's `View`. One that is not (N, C, H, W) becomes (1, elements, 1, 1)."""
    if tensor.ndim != 4:
        tensor = tensor.view(1, tensor.numel(), 1, 1)
    return tensor.data_ptr(), _DTYPE_CODES[tensor.dtype], tensor.shape, tensor.stride()


def with_views(value: Any) -> Any:
    """`value` with a `View` for each tensor, also inside lists and tuples. The caller keeps the tensors alive."""
    if isinstance(value, Tensor):
        return view(value)
    return [with_views(item) for item in value] if isinstance(value, list | tuple) else value


def run_on_cpu(kernel: str, *arguments: Any) -> None:
    """Call a kernel of csrc/cpu on torch's threads. The caller has checked every shape."""
    getattr(extension.cpu, kernel)(torch.get_num_threads(), *map(with_views, arguments))


def run_on_gpu(kernel: str, *arguments: Any) -> None:
    """Queue a kernel of csrc/cuda_kernels.cuh on the current device's current stream."""
    getattr(extension.cuda, kernel)(current_cuda_stream(torch.cuda.current_device()), *map(with_views, arguments))
