"""Registers ops with torch.library.

`torch.library.custom_op` would be shorter, but it imports dynamo on its first call, which takes seconds.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

from ..common.torch_internals import in_dispatch_mode, is_profiling

_library = torch.library.Library("lowlight", "DEF")

# By an op's name: the kernels that its Triton backend launches, as a function of the op's arguments.
LAUNCHES: dict[str, Callable[..., int]] = {}


def register(
    name: str,
    allocate: Callable[..., Any],
    fill: Callable[..., None],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
    launches: int | Callable[..., int] = 1,
) -> Callable[..., Any]:
    """Define `torch.ops.lowlight.<name>`, and return a function that calls it.

    `allocate(*arguments)` makes the outputs. It is also the fake rule, and its annotations are the schema.
    `fill(outputs, *arguments)` computes them. Without `save` and `backward`, differentiating the op raises.
    `launches` is how many kernels it starts on a GPU, or a function of its arguments that says so.

    Keep the order of a backward op's arguments: `torch.compile` caches calls to it on disk, across our releases.
    """
    LAUNCHES[name] = launches if callable(launches) else lambda *_: launches

    def kernel(*arguments: Any) -> Any:
        outputs = allocate(*arguments)
        first = next(x for x in arguments if x is not None)
        if first.is_cuda and first.device.index != torch.cuda.current_device():
            with torch.cuda.device(first.device):
                fill(outputs, *arguments)
        else:
            fill(outputs, *arguments)
        return outputs

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(f'lowlight::{name} has no derivative; run it under use_backend("reference")')

    _library.define(name + torch.library.infer_schema(allocate, mutates_args=()), tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    op = getattr(torch.ops.lowlight, name).default
    torch.library.register_fake(op, allocate, lib=_library)
    torch.library.register_autograd(op, backward or refuse, setup_context=save, lib=_library)

    def call(*arguments: Any) -> Any:
        # On a small map, the dispatcher would take longer than the kernel.
        return op(*arguments) if torch.compiler.is_compiling() or _is_watched(arguments) else kernel(*arguments)

    return call


def _is_watched(arguments: tuple[Any, ...]) -> bool:
    """Whether autograd, a dispatch mode, the profiler or a tensor subclass has to see the call."""
    records = torch.is_grad_enabled()
    for x in arguments:
        if isinstance(x, Tensor) and (type(x) is not Tensor or (records and x.requires_grad)):
            return True
    return in_dispatch_mode() or is_profiling()
