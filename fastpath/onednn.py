"""Dense convolutions for inference, with weights that are packed once."""

import weakref

import torch
from torch import Tensor, nn
from torch.overrides import handle_torch_function

from ..common.torch_internals import in_function_mode, onednn_convolve, onednn_pack

# By a weight's id: a reference to it, the values that it had, and those in oneDNN's layout.
_packed: dict[int, tuple[weakref.ref[Tensor], Tensor, Tensor]] = {}


def is_enabled() -> bool:
    return torch.backends.mkldnn.is_available() and bool(torch.backends.mkldnn.enabled)


def convolve(
    x: Tensor, weight: Tensor, bias: Tensor, stride: int, groups: int, activation: str, slope: float
) -> Tensor:
    if in_function_mode():  # so that a captured call checks the packed weight too
        return handle_torch_function(convolve, (), x, weight, bias, stride, groups, activation, slope)
    if type(weight) is nn.Parameter:  # any other weight was made for this call
        known = _packed.get(id(weight))
        # Values are compared, since a change through `.data` leaves no other trace.
        if known is None or known[0]() is not weight or not torch.equal(known[1], weight):
            # Swept here and not by a finalizer, during which Python would drop a Ctrl-C.
            for key, (owner, _, _) in _packed.copy().items():
                if owner() is None:
                    _packed.pop(key, None)
            values = weight.detach().clone()
            known = _packed[id(weight)] = weakref.ref(weight), values, onednn_pack(values, stride, groups, x.shape)
        weight = known[2]
    return onednn_convolve(x, weight, bias.contiguous(), stride, groups, activation, slope)
