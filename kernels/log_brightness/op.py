"""The public log brightness and its registered op."""

import torch
from torch import Tensor

from ..backends import fused_request, implementation
from ..exposure import needs_gradient
from ..registration import register
from ..tensors import new_map, promoted
from . import reference

_LEAST_OFFSET = torch.finfo(torch.float32).smallest_normal  # the CPU kernel's logarithm takes nothing smaller


def log_brightness(x: Tensor, offset: float = 0.02) -> Tensor:
    """`log(max(mean of the channels, 0) + offset)`, as (N, 1, H, W)."""
    (x,) = promoted(x=x)
    request = fused_request("log_brightness", x)
    if request and offset >= _LEAST_OFFSET and not needs_gradient(x):
        return _forward(x, offset, request)
    return reference.log_brightness(x, offset)


def _new_output(x: Tensor, offset: float, request: str) -> Tensor:
    return new_map(x, (x.shape[0], 1, *x.shape[2:]), layout=torch.contiguous_format)


def _fill_output(out: Tensor, x: Tensor, offset: float, request: str) -> None:
    implementation("log_brightness", request, x).forward(x, offset, out)


_forward = register("log_brightness", _new_output, _fill_output)
