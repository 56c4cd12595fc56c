"""Registers ops with torch.library.

`torch.library.custom_op` would be shorter, but it imports dynamo on its first call, which takes seconds.
"""

from collections.abc import Callable
from typing import Any, NoReturn

import torch
from torch import Tensor

_library = torch.library.Library("lowlight", "DEF")


def register(
    name: str,
    allocate: Callable[..., Any],
    fill: Callable[..., None],
    save: Callable[..., None] | None = None,
    backward: Callable[..., Any] | None = None,
) -> Callable[..., Any]:
    """Define `torch.ops.lowlight.<name>`.

    `allocate(*arguments)` makes the outputs. It is also the fake rule, and its annotations are the schema.
    `fill(outputs, *arguments)` computes them. Without `save` and `backward`, differentiating the op raises.
    """

    def kernel(first: Tensor, *others: Any) -> Any:
        outputs = allocate(first, *others)
        if first.is_cuda and first.device.index != torch.cuda.current_device():
            with torch.cuda.device(first.device):
                fill(outputs, first, *others)
        else:
            fill(outputs, first, *others)
        return outputs

    def refuse(*_: Any) -> NoReturn:
        raise NotImplementedError(f'lowlight::{name} has no derivative; run it under use_backend("reference")')

    _library.define(name + torch.library.infer_schema(allocate, mutates_args=()), tags=torch.Tag.pt2_compliant_tag)
    _library.impl(name, kernel, "CompositeExplicitAutograd")
    op = getattr(torch.ops.lowlight, name).default
    torch.library.register_fake(op, allocate, lib=_library)
    torch.library.register_autograd(op, backward or refuse, setup_context=save, lib=_library)
    return op
