"""The local branch of LG-IFFB as one kernel. Its reference is `LGIFFB._gated`."""

from collections.abc import Sequence

from torch import Tensor

from .activations import LEAKY_SLOPE
from .gate import inferring
from .launch import allocate, launch

_SIDES = (1, 3, 5, 7)


def scale_gates(x: Tensor, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> tuple[Tensor, Tensor] | None:
    """(the sum of G_i * L_i, the sum of L_i), or None where the kernel does not apply.

    The weights are those of each scale, then of `widen`, `extract`, `splice` and `gate`.
    """
    if not inferring(x, *weights, *biases) or not _fit(x.shape[1], weights, biases):
        return None
    gated, total = (allocate(x, x.shape, planar=True) for _ in range(2))
    weights, biases = ([tensor.contiguous() for tensor in tensors] for tensors in (weights, biases))
    launch("scale_gates", x, x, weights, biases, LEAKY_SLOPE, gated, total)
    return gated, total


def _fit(channels: int, weights: Sequence[Tensor], biases: Sequence[Tensor]) -> bool:
    *scales, widen, _, _, _ = weights
    stacked, wide = len(scales) * channels, len(widen)
    shapes = [(channels, 1, *scale.shape[2:]) for scale in scales]
    shapes += [(wide, channels, 1, 1), (wide, 1, 3, 3), (stacked, wide // channels, 1, 1), (stacked, 1, 3, 3)]
    return (
        wide % stacked == 0
        and all(side in _SIDES for scale in scales for side in scale.shape[2:])
        and [weight.shape for weight in weights] == shapes
        and [bias.shape for bias in biases] == [shape[:1] for shape in shapes]
    )
