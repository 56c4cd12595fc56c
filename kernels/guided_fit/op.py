"""The public fit of the guided filter and its registered op."""

from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..exposure import needs_gradient
from ..registration import register
from ..tensors import check_shape, new_map, promoted
from . import reference


def guided_fit(guide: Tensor, target: Tensor, radius: int = 2, eps: float = 0.1) -> Tensor:
    """The block `guided_fit`: for a guide of one channel, the a and b of each of the target's, as (N, 2 * C, H, W)."""
    guide, target = promoted(guide=guide, target=target)
    check_shape("guide", guide, (target.shape[0], 1, *target.shape[2:]))
    if radius < 0:
        raise LowlightError(f"radius must not be negative, as {radius} is")
    request = fused_request("guided_fit", target)
    if request and not (needs_gradient(guide) or needs_gradient(target)):
        return _forward(guide, target, radius, eps, request)
    return reference.guided_fit(guide, target, radius, eps)


def _new_output(guide: Tensor, target: Tensor, radius: int, eps: float, request: str) -> Tensor:
    return new_map(target, (target.shape[0], 2 * target.shape[1], *target.shape[2:]))


def _fill_output(out: Tensor, guide: Tensor, target: Tensor, radius: int, eps: float, request: str) -> None:
    implementation("guided_fit", request, guide).forward(guide, target, radius, eps, out)


_forward = register("guided_fit", _new_output, _fill_output, launches=2)
