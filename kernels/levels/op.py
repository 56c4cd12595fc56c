"""The public levels function and its registered op."""

from torch import Tensor

from ..backends import fused_request, implementation
from ..exposure import needs_gradient
from ..registration import register
from ..tensors import new_map, promoted
from . import reference

MAX_PIXELS = 256 * 256  # the kernels give each image one thread or program, as suits an overview


def levels(x: Tensor) -> Tensor:
    """The block `levels`, for a whole image."""
    (x,) = promoted(x=x)
    request = fused_request("levels", x)
    if request and x.shape[2] * x.shape[3] <= MAX_PIXELS and not needs_gradient(x):
        return _forward(x, request)
    return reference.levels(x)


def _new_output(x: Tensor, request: str) -> Tensor:
    return new_map(x, (x.shape[0], 1 + 2 * x.shape[1], *x.shape[2:]))


def _fill_output(out: Tensor, x: Tensor, request: str) -> None:
    implementation("levels", request, x).forward(x, out)


_forward = register("levels", _new_output, _fill_output)
