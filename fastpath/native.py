"""When the kernels of csrc/cpu/layers apply, and how they are called."""

from collections.abc import Sequence
from functools import cache
from importlib import import_module
from typing import Any

import torch
from torch import Tensor, nn

from ..common.torch_internals import in_dispatch_mode
from ..kernels.backends import fused_request, wants_cpu_kernels
from ..kernels.tensors import memory_format, new_map

NCHW, NHWC = torch.contiguous_format, torch.channels_last
FUSED_ACTIVATIONS = ("none", "relu", "leaky_relu", "sigmoid", "tanh")  # Activation::Kind in activation.h


_PLAIN_TYPES = Tensor, nn.Parameter


def are_plain_float32(*tensors: Tensor | None) -> bool:
    for x in tensors:
        if x is not None and not (type(x) in _PLAIN_TYPES and x.is_cpu and x.dtype is torch.float32 and x.numel()):
            return False
    return True


def is_eager_training(x: Tensor) -> bool:
    """Whether autograd is on, on any device, and no compiler, tracer or transform must see the blocks' own ops."""
    if torch.compiler.is_compiling() or not torch.is_grad_enabled() or type(x) is not Tensor:
        return False
    return fused_request("curve", x) is not None


def is_eager_cpu(x: Tensor, *others: Tensor | None) -> bool:
    """Whether these are ordinary float32 tensors on a CPU, and no compiler, tracer or autocast must see the ops."""
    if torch.compiler.is_compiling() or not are_plain_float32(x, *others):
        return False
    if x.ndim != 4 or torch.is_autocast_enabled("cpu") or in_dispatch_mode():
        return False
    return wants_cpu_kernels()


def is_cpu_inference(x: Tensor, *others: Tensor | None) -> bool:
    return not torch.is_grad_enabled() and is_eager_cpu(x, *others)


def common_format(maps: Sequence[Tensor]) -> torch.memory_format:
    return NHWC if NHWC in map(memory_format, maps) else NCHW


def empty(like: Tensor, shape: Sequence[int], layout: torch.memory_format = NCHW) -> Tensor:
    return new_map(like, shape, layout=layout)


@cache
def bindings() -> Any:
    return import_module("..kernels.native", __package__)  # not at the top, since the extension is optional


def launch(kernel: str, *arguments: Any) -> None:
    bindings().run_on_cpu(kernel, *arguments)


def instruction_set() -> str:
    return bindings().extension.cpu.instruction_set()
