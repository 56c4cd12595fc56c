"""When a layer leaves plain PyTorch."""

import torch
from torch import Tensor, nn

from ..backends import fused_request


def eager_on_cpu(*tensors: Tensor | None) -> bool:
    """Whether these are ordinary float32 maps on a CPU, with no compiler, tracer or autocast that must see the ops."""
    if torch.compiler.is_compiling():
        return False
    for tensor in tensors:
        if tensor is None:
            continue
        if type(tensor) not in (Tensor, nn.Parameter) or not tensor.is_cpu or tensor.dtype != torch.float32:
            return False
        if tensor.numel() == 0:
            return False
    watched = torch.is_autocast_enabled("cpu") or torch._C._len_torch_dispatch_stack() > 0
    first = tensors[0]
    return not watched and first is not None and first.ndim == 4 and fused_request("layers", first) is not None


def inferring(*tensors: Tensor | None) -> bool:
    """`eager_on_cpu`, with autograd off."""
    return not torch.is_grad_enabled() and eager_on_cpu(*tensors)
