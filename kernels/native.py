"""Hands tensors to the C++ and CUDA extension, which knows nothing of torch."""

from collections.abc import Sequence
from importlib import import_module
from typing import Any

import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from ..common.torch_internals import current_cuda_stream, in_function_mode

extension = import_module("._native", __package__)

# DType in csrc/view.h
_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.int32, torch.int64, torch.uint8, torch.uint16)
_DTYPE_CODES = {dtype: code for code, dtype in enumerate(_DTYPES)}
_NESTED = list, tuple


def view(tensor: Tensor) -> tuple[int, int, tuple[int, ...], tuple[int, ...]]:
    """A tensor as the extension's `View`. One that is not (N, C, H, W) becomes (1, elements, 1, 1)."""
    shape = tensor.shape
    if len(shape) == 4:
        return tensor.data_ptr(), _DTYPE_CODES[tensor.dtype], shape, tensor.stride()
    count = tensor.numel()
    strides = (count, 1, 1, 1) if tensor.is_contiguous() else tensor.view(1, count, 1, 1).stride()
    return tensor.data_ptr(), _DTYPE_CODES[tensor.dtype], (1, count, 1, 1), strides


def with_views(values: Sequence[Any]) -> list[Any]:
    """`values` with a `View` for each tensor, also inside lists and tuples. The caller keeps the tensors alive."""
    return [
        view(value) if isinstance(value, Tensor) else with_views(value) if isinstance(value, _NESTED) else value
        for value in values
    ]


def run_on_cpu(kernel: str, *arguments: Any) -> None:
    """Call a kernel of csrc/cpu on torch's threads. The caller has checked every shape."""
    if in_function_mode():  # which then sees one op
        return handle_torch_function(run_on_cpu, (), kernel, *arguments)
    return getattr(extension.cpu, kernel)(torch.get_num_threads(), *with_views(arguments))


def run_on_gpu(kernel: str, *arguments: Any) -> None:
    """Queue a kernel of csrc/cuda_kernels.cuh on the current device's current stream."""
    getattr(extension.cuda, kernel)(current_cuda_stream(torch.cuda.current_device()), *with_views(arguments))
