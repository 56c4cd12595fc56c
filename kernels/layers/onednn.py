"""Dense convolutions for inference, by the op that torch.compile lowers to, which applies the activation too."""

import weakref

import torch
from torch import Tensor, nn

from .activations import LEAKY_SLOPE

# By a weight's id: the values that it had, and those in oneDNN's layout.
_packed: dict[int, tuple[Tensor, Tensor]] = {}


def is_enabled() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def convolve(x: Tensor, weight: Tensor, bias: Tensor, stride: int, groups: int, activation: str) -> Tensor:
    geometry = (weight.shape[2] // 2, weight.shape[3] // 2), (stride, stride), (1, 1), groups
    if type(weight) is nn.Parameter:  # any other weight was made for this call
        known = _packed.get(id(weight))
        # Values are compared, since a change through `.data` leaves no other trace.
        if known is None or not torch.equal(known[0], weight):
            if known is None:
                weakref.finalize(weight, _packed.pop, id(weight), None)
            values = weight.detach().clone()
            known = values, torch.ops.mkldnn._reorder_convolution_weight(values, *geometry, x.shape)
            _packed[id(weight)] = known
        weight = known[1]
    scalars = [LEAKY_SLOPE] * (activation == "leaky_relu")
    return torch.ops.mkldnn._convolution_pointwise.default(
        x, weight, bias.contiguous(), *geometry, activation, scalars, ""
    )
