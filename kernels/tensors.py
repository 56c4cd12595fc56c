"""Checks, dtypes and allocation that the ops share."""

import math
from collections.abc import Sequence

import torch
from torch import Tensor
from torch.overrides import handle_torch_function

from ..common.errors import LowlightError
from ..common.torch_internals import in_function_mode
from . import memory

_DTYPES = (torch.float32, torch.float16, torch.bfloat16, torch.float64)


def promoted(**maps: Tensor) -> list[Tensor]:
    """Check that the named arguments are floating (N, C, H, W) tensors on one device, and give them one dtype."""
    first_name, first = next(iter(maps.items()))
    for name, tensor in maps.items():
        if not isinstance(tensor, Tensor):
            raise LowlightError(f"{name} must be a tensor, not {type(tensor).__name__}")
        if tensor.ndim != 4:
            raise LowlightError(f"{name} must be (N, C, H, W), not {tuple(tensor.shape)}")
        if tensor.dtype not in _DTYPES:
            raise LowlightError(f"{name} must be float16, bfloat16, float32 or float64, not {tensor.dtype}")
        if tensor.device != first.device:
            raise LowlightError(f"{name} is on {tensor.device}, but {first_name} is on {first.device}")
    dtype = first.dtype
    for tensor in maps.values():
        if tensor.dtype != dtype:
            dtype = torch.promote_types(dtype, tensor.dtype)
    return [tensor if tensor.dtype == dtype else tensor.to(dtype) for tensor in maps.values()]


def check_shape(name: str, tensor: Tensor, shape: Sequence[int]) -> None:
    if tensor.shape != shape:
        raise LowlightError(f"{name} must have shape {tuple(shape)}, not {tuple(tensor.shape)}")


def ceil_div(a: int, b: int) -> int:
    return -(-a // b)


def widened(x: Tensor) -> Tensor:
    """`x` in the dtype that arithmetic is done in: float32 or better."""
    return x if x.dtype == torch.float64 else x.float()


def memory_format(x: Tensor) -> torch.memory_format:
    """channels_last if the channels are innermost, as they also are in a crop or slice of such a tensor."""
    channels_innermost = x.shape[1] > 1 and x.stride(1) == 1 and not x.is_contiguous()
    return torch.channels_last if channels_innermost else torch.contiguous_format


def new_map(
    like: Tensor,
    shape: Sequence[int] | None = None,
    dtype: torch.dtype | None = None,
    layout: torch.memory_format | None = None,
) -> Tensor:
    """An uninitialised dense tensor on the device of `like`, by default with its shape, dtype and memory format."""
    shape, dtype, layout = shape or like.shape, dtype or like.dtype, layout or memory_format(like)
    # A subclass may be a fake tensor, which has no memory.
    if like.is_cpu and type(like) is Tensor and (size := math.prod(shape) * dtype.itemsize) >= memory.HUGE_PAGE:
        if in_function_mode():  # which would not see where the memory comes from
            return handle_torch_function(new_map, (), like, shape, dtype, layout)
        strides = torch.empty(shape, device="meta", memory_format=layout).stride()
        return like.new_empty(0, dtype=dtype).set_(memory.storage(size), 0, shape, strides)
    return torch.empty(shape, dtype=dtype, device=like.device, memory_format=layout)


def as_output(result: Tensor, like: Tensor) -> Tensor:
    """A reference's result in the dtype and memory format that the fused backends give."""
    if torch.compiler.is_exporting():  # looking at strides would tie the graph to the example's size
        return result.to(like.dtype)
    return result.to(like.dtype).contiguous(memory_format=memory_format(like))
