"""The one way for a block to learn anything about the whole image.

A block asks `whole_image()`. Ordinarily the answer is measured on the tensor in hand. Tiles and video install
another source with `statistics_from`, and no block has to know.
"""

import threading
from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any, NamedTuple, TypeVar

import torch
from torch import Tensor

from ..kernels import Stop, Trace, norm_affine_trace, plane_statistics
from ..kernels.layers import overview_in_one_pass, spread_in_one_pass


class Summary(NamedTuple):
    """Per image and channel, each (N, C, 1, 1), in float32 or better."""

    mean: Tensor
    var: Tensor
    max: Tensor

    @property
    def std(self) -> Tensor:
        # The offset keeps the gradient finite on a flat plane.
        return torch.sqrt(self.var + 1e-8)


def area_weights(cells: int, length: int, like: Tensor, part: slice | None = None) -> Tensor:
    """(cells, pixels): the share that each pixel, or each in `part`, has in each of `cells` equal parts of a side."""
    edges = torch.arange(cells + 1, device=like.device, dtype=like.dtype)[:, None] * length / cells
    covered = (edges - _positions(length, like, part)).clamp(0, 1)
    return (covered[1:] - covered[:-1]) * cells / length


def linear_weights(cells: int, length: int, like: Tensor, part: slice | None = None) -> Tensor:
    """(pixels, cells): linear interpolation between the centres of `cells` equal parts of a side."""
    position = (_positions(length, like, part)[:, None] + 0.5) * cells / length - 0.5
    distance = position.clamp(0, cells - 1) - torch.arange(cells, device=like.device, dtype=like.dtype)
    return (1 - distance.abs()).clamp(min=0)


def _positions(length: int, like: Tensor, part: slice | None) -> Tensor:
    start, stop = (0, length) if part is None else (part.start, part.stop)
    return torch.arange(start, stop, device=like.device, dtype=like.dtype)


class Source:
    """Measures on the tensor that it is given, which is right when that tensor is the whole image."""

    def summary(self, x: Tensor) -> Summary:
        return Summary(*plane_statistics(x))

    def overview(self, x: Tensor, size: int) -> Tensor:
        """The image averaged over a `size` x `size` grid."""
        if (fused := overview_in_one_pass(x, size)) is not None:
            return fused
        # Matrix products, unlike adaptive pooling, weigh split pixels exactly and export at any size.
        x = x.to(torch.promote_types(x.dtype, torch.float32))
        with torch.autocast(x.device.type, enabled=False):
            return area_weights(size, x.shape[2], x) @ x @ area_weights(size, x.shape[3], x).T

    def spread(self, grid: Tensor, like: Tensor) -> Tensor:
        """`grid`, which covers the whole image, interpolated at the pixels of `like`."""
        if (fused := spread_in_one_pass(grid, like.shape[2:])) is not None:
            return fused
        grid = grid.to(torch.promote_types(grid.dtype, torch.float32))
        rows = linear_weights(grid.shape[2], like.shape[2], grid)
        with torch.autocast(grid.device.type, enabled=False):
            return rows @ (grid @ linear_weights(grid.shape[3], like.shape[3], grid).T)

    def loop(self, x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, stop: Stop | None) -> Trace:
        """The normalise-affine loop, each step of which needs the whole image's mean and variance."""
        return norm_affine_trace(x, alpha, beta, steps, eps, stop)


class Recorder(Source):
    """Measures as usual, and keeps the answers in the order asked."""

    def __init__(self) -> None:
        self.answers: list[Any] = []

    def summary(self, x: Tensor) -> Summary:
        self.answers.append(super().summary(x))
        return self.answers[-1]

    def overview(self, x: Tensor, size: int) -> Tensor:
        self.answers.append(super().overview(x, size))
        return self.answers[-1]

    def loop(self, x: Tensor, alpha: Tensor, beta: Tensor, steps: int, eps: float, stop: Stop | None) -> Trace:
        trace = super().loop(x, alpha, beta, steps, eps, stop)
        self.answers.append(trace._replace(output=x.new_empty(0)))
        return trace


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
