"""The public area average and its registered op."""

import torch
from torch import Tensor

from ..backends import fused_request, implementation
from ..exposure import needs_gradient
from ..registration import register
from ..tensors import promoted
from . import reference


def area_average(x: Tensor, size: int) -> Tensor:
    """The mean of each of `size` x `size` equal cells, in float32 or better. A pixel may be split among cells."""
    (x,) = promoted(x=x)
    request = fused_request("area_average", x)
    if request and size > 0 and not needs_gradient(x):
        return _forward(x, size, request)
    return reference.area_average(x, size)


def _new_output(x: Tensor, size: int, request: str) -> Tensor:
    return x.new_empty((x.shape[0], x.shape[1], size, size), dtype=torch.float32)


def _fill_output(out: Tensor, x: Tensor, size: int, request: str) -> None:
    implementation("area_average", request, x).forward(x, out)


_forward = register("area_average", _new_output, _fill_output)
