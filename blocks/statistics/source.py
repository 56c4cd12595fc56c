"""The statistics that a block can ask for, and the source that measures them."""

import threading
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from typing import NamedTuple, TypeVar

import torch
import torch.nn.functional as F
from torch import Tensor

from ...kernels import Stop, Trace, norm_affine_trace, plane_statistics
from ...kernels.area_average.op import area_average
from ...kernels.tensors import widened
from .resampling import interpolate

SpreadKernel = Callable[[Tensor, Sequence[int]], Tensor]


class Summary(NamedTuple):
    """Per image and channel, each (N, C, 1, 1)."""

    mean: Tensor
    var: Tensor
    max: Tensor

    @property
    def std(self) -> Tensor:
        # The offset keeps the gradient finite on a flat plane.
        return torch.sqrt(self.var + 1e-8)


class Products(NamedTuple):
    """How the channels of two maps, a and b, relate over all pixels. A head has I channels of a and J of b."""

    cosine: Tensor  # (N, heads, I, J): normalize(a) @ normalize(b).T, with each channel as a vector of pixels
    left: Tensor  # (N, heads, I, 1): the root mean square of a_i
    right: Tensor  # (N, heads, 1, J): that of b_j

    @property
    def cross(self) -> Tensor:
        """The mean of a_i * b_j."""
        return self.cosine * self.left * self.right


class Source:
    """Measures on the tensor that it is given, which is right when that tensor is the whole image.

    Statistics are in float32 or better. A `kernel` is another implementation of the same function.
    """

    def summary(self, x: Tensor) -> Summary:
        return Summary(*plane_statistics(x))

    def products(self, a: Tensor, b: Tensor, heads: int = 1) -> Products:
        """What attention across channels needs, as in Restormer."""
        left, right = by_head(_root_mean_square(a), heads), by_head(_root_mean_square(b), heads).mT
        with torch.autocast(a.device.type, enabled=False):
            cross = by_head(a, heads) @ by_head(b, heads).mT / (a.shape[2] * a.shape[3])
        return Products(cross / (left * right), left, right)

    def softmax_pool(self, logits: Tensor, values: Tensor, heads: int = 1) -> Tensor:
        """(N, heads, I, J): each of a head's J `values`, averaged under the softmax over pixels of its I `logits`."""
        with torch.autocast(values.device.type, enabled=False):
            return by_head(logits, heads).softmax(3) @ by_head(values, heads).mT

    def overview(self, x: Tensor, size: int) -> Tensor:
        """The image averaged over a `size` x `size` grid."""
        return area_average(x, size)

    def spread(self, grid: Tensor, like: Tensor, kernel: SpreadKernel = interpolate) -> Tensor:
        """`grid`, which covers the whole image, interpolated at the pixels of `like`."""
        return kernel(grid, like.shape[2:])

    def resize_aligned(self, x: Tensor, scale: Fraction | int) -> Tensor:
        """Bilinear resizing with `align_corners=True`, whose weights depend on a pixel's place in the whole image."""
        size = [side * scale.numerator // scale.denominator for side in x.shape[2:]]
        with torch.autocast(x.device.type, enabled=False):  # which would widen the result to float32
            return F.interpolate(x, size, mode="bilinear", align_corners=True)

    def loop(self, x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, stop: Stop | None) -> Trace:
        """The normalise-affine loop, each step of which needs the whole image's mean and variance."""
        return norm_affine_trace(x, alpha, beta, steps, eps, stop)


def _root_mean_square(x: Tensor) -> Tensor:
    mean, var, _ = plane_statistics(x)
    return (var + mean.square()).clamp(min=1e-24).sqrt()


def by_head(x: Tensor, heads: int) -> Tensor:
    """(N, heads, C / heads, pixels)"""
    return widened(x).flatten(2).unflatten(1, (heads, -1))


MEASURED = Source()
_installed = threading.local()
AnySource = TypeVar("AnySource", bound=Source)


def whole_image() -> Source:
    """The source of whole-image statistics for this thread."""
    return getattr(_installed, "source", MEASURED)


@contextmanager
def statistics_from(source: AnySource) -> Iterator[AnySource]:
    previous = whole_image()
    _installed.source = source
    try:
        yield source
    finally:
        _installed.source = previous
