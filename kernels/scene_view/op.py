"""The public scene view and its registered op."""

import torch
from torch import Tensor

from ...common.errors import LowlightError
from ..backends import fused_request, implementation
from ..exposure import needs_gradient
from ..registration import register
from ..tensors import new_map, promoted
from . import reference


def scene_view(overview: Tensor, factor: int = 1) -> Tensor:
    """The block `scene_view`. The result is NCHW, and `factor` times smaller than the overview."""
    (overview,) = promoted(overview=overview)
    if factor < 1 or overview.shape[2] % factor or overview.shape[3] % factor:
        raise LowlightError(f"the overview's sides, {tuple(overview.shape[2:])}, must be multiples of {factor}")
    request = fused_request("scene_view", overview)
    if request and not needs_gradient(overview):
        return _forward(overview, factor, request)
    return reference.scene_view(overview, factor)


def _new_output(overview: Tensor, factor: int, request: str) -> Tensor:
    batch, channels, height, width = overview.shape
    return new_map(overview, (batch, channels, height // factor, width // factor), layout=torch.contiguous_format)


def _fill_output(out: Tensor, overview: Tensor, factor: int, request: str) -> None:
    implementation("scene_view", request, overview).forward(overview, out)


_forward = register("scene_view", _new_output, _fill_output, launches=2)
