"""A convolution with one group, for inference. It chooses among the kernels that write channels_last maps."""

import math
from collections.abc import Sequence
from typing import Any, NamedTuple

import torch.nn.functional as F
from torch import Tensor

from ..blocks.activation import activate
from . import onednn
from .bands import in_bands
from .copying import concat, copy_add, to_format
from .native import FUSED_ACTIVATIONS, NHWC, instruction_set
from .nhwc_conv import gemm_conv, suits_winograd, winograd_conv

# With AVX2 `gemm_conv` is close to oneDNN's rate, and needs no bands, copies or passes of their own for what it fuses.
# Elsewhere it takes only what is over before oneDNN has started.
MAX_GEMM_MULTIPLICATIONS = {"avx2": math.inf, "avx512": 4e6, "baseline": 1e6}


class DenseLayer(NamedTuple):
    """It holds the live weights and biases that are to be summed, and nothing computed from their values."""

    weights: Sequence[Tensor]
    biases: Sequence[Tensor]
    shape: tuple[int, ...]  # of the sum of the weights
    stride: int
    activation: str
    slope: Any

    def __call__(
        self,
        parts: Sequence[Tensor],
        residual: Tensor | None = None,
        out: Tensor | None = None,
        factor: Tensor | None = None,
        coarse: Tensor | None = None,
    ) -> Tensor:
        """As `winograd_conv`, which must suit it if there is a `coarse`. The caller has checked every shape."""
        weights, biases, shape, stride, activation, slope = self
        if activation not in FUSED_ACTIVATIONS:
            result = self._replace(activation="none", slope=0.0)(parts, coarse=coarse)
            if activation == "gelu":  # PyTorch's quick GELU takes contiguous input
                return _stored(F.gelu(result.permute(0, 2, 3, 1)).permute(0, 3, 1, 2), factor, residual, out)
            return _stored(activate(result, activation, slope), factor, residual, out)
        slope = float(slope) if activation == "leaky_relu" else 0.0
        layer, (batch, _, height, width) = (parts, weights, biases, activation, slope), parts[0].shape
        if self.takes_winograd(parts[0]):
            return winograd_conv(*layer, coarse=coarse, factor=factor, residual=residual, out=out)
        is_small = batch * height * width * math.prod(shape) <= MAX_GEMM_MULTIPLICATIONS[instruction_set()] * stride**2
        if is_small or len(weights) > 1 or not biases or not onednn.is_enabled():
            return gemm_conv(*layer, stride=stride, factor=factor, residual=residual, out=out)

        def by_onednn(*bands: Tensor) -> Tensor:
            x = to_format(bands[0] if len(bands) == 1 else concat(bands), NHWC)
            return onednn.convolve(x, weights[0], biases[0], stride, 1, activation, slope)

        if height % stride:
            return _stored(by_onednn(*parts), factor, residual, out)
        widest, margin = max(shape[0] // stride**2, shape[1]) * height * width, math.ceil(shape[2] // 2 / stride)
        return _stored(in_bands(by_onednn, parts, widest, margin, height // stride, NHWC), factor, residual, out)

    def takes_winograd(self, x: Tensor) -> bool:
        return self.stride == 1 and suits_winograd(x, self.shape)


def _stored(result: Tensor, factor: Tensor | None, residual: Tensor | None, out: Tensor | None) -> Tensor:
    if factor is not None:
        result.mul_(factor)
    if out is None:
        return result if residual is None else result.add_(residual)
    copy_add([result], [out], () if residual is None else [residual])
    return out
