"""Dense convolutions that write channels_last maps, with their bias, activation and a residual. No autograd.

Where a function takes several inputs they are concatenated, and several weights or biases are summed, the smaller
kernels centred on the largest. Weights are read on every call, with any strides. The caller has checked every shape.
"""

from collections.abc import Sequence

from torch import Tensor

from .copying import to_format
from .native import FUSED_ACTIVATIONS, NHWC, empty, instruction_set, launch

Tensors = Tensor | Sequence[Tensor]

# Below these the transforms cost more than the multiplications that they save.
MIN_WINOGRAD_CHANNELS = {"avx2": 8, "avx512": 16, "baseline": 8}  # a whole vector
MIN_WINOGRAD_PIXELS = 12 * 12


def suits_winograd(x: Tensor | Sequence[int], weight: Tensor | Sequence[int]) -> bool:
    """Whether `winograd_conv` is the fastest way to a convolution with stride 1 and one group. Shapes will do."""
    outputs, inputs, height, width = getattr(weight, "shape", weight)
    batch, _, rows, columns = getattr(x, "shape", x)
    fills_tiles = min(rows, columns) >= 4 and batch * rows * columns >= max(MIN_WINOGRAD_PIXELS, outputs)
    return height == width == 3 and fills_tiles and min(inputs, outputs) >= MIN_WINOGRAD_CHANNELS[instruction_set()]


def winograd_conv(
    x: Tensors,
    weight: Tensors,
    bias: Tensors | None = None,
    activation: str = "none",
    slope: float = 0.0,
    *,
    flipped: bool = False,
    coarse: Tensor | None = None,
    factor: Tensor | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`residual + factor * activation(conv3x3(x))`, with zero padding.

    Args:
        flipped: turns the kernel round, as the input's gradient needs.
        coarse: a map of half the size, which is enlarged by repeating its pixels and added to a lone `x`.
        factor: one for each image and channel of the output.
        out: has its channels innermost, and shares no memory with the other maps.
    """
    parts, weights = [to_format(part, NHWC) for part in _listed(x)], _listed(weight)
    out = _output(parts[0], weights[0], 1) if out is None else out
    coarse, factor, residual = map(_channels_innermost, (coarse, factor, residual))
    kind = FUSED_ACTIVATIONS.index(activation)
    launch("winograd_conv", parts, coarse, weights, _listed(bias), flipped, kind, slope, factor, residual, out)
    return out


def gemm_conv(
    x: Tensors,
    weight: Tensors,
    bias: Tensors | None = None,
    activation: str = "none",
    slope: float = 0.0,
    *,
    stride: int = 1,
    factor: Tensor | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """The same for any odd kernel, which is padded by half its size, and for inputs in any memory format."""
    parts, weights = _listed(x), _listed(weight)
    out = _output(parts[0], weights[0], stride) if out is None else out
    factor, residual = map(_channels_innermost, (factor, residual))
    launch(
        "gemm_conv",
        parts,
        weights,
        _listed(bias),
        stride,
        FUSED_ACTIVATIONS.index(activation),
        slope,
        factor,
        residual,
        out,
    )
    return out


def _channels_innermost(x: Tensor | None) -> Tensor | None:
    return None if x is None else to_format(x, NHWC)


def _listed(given: Tensors | None) -> Sequence[Tensor]:
    return () if given is None else given if isinstance(given, (list, tuple)) else [given]  # type: ignore[list-item]


def _output(x: Tensor, weight: Tensor, stride: int) -> Tensor:
    batch, _, height, width = x.shape
    return empty(x, (batch, weight.shape[0], -(-height // stride), -(-width // stride)), NHWC)
