from collections.abc import Sequence
from itertools import product

import torch.nn.functional as F
from torch import Tensor

from ...blocks import whole_image
from ...blocks.downsample import Downsample
from ...blocks.pixel_shuffle import PixelShuffle
from ...blocks.pixel_unshuffle import PixelUnshuffle
from ...blocks.skip import Skip
from ...blocks.spread import Spread
from ...blocks.upsample import Upsample
from ...kernels.exposure import needs_gradient
from ...kernels.tensors import memory_format, widened
from ..copying import to_format
from ..native import NCHW, NHWC, empty, is_cpu_inference, is_eager_cpu, launch
from ..table import rewrites


def _interpolate(grid: Tensor, size: Sequence[int]) -> Tensor:
    out = empty(grid, (*grid.shape[:2], *size), memory_format(grid))
    launch("spread", grid, memory_format(grid) == NCHW, out)
    return out


def _bilinear(grid: Tensor, size: Sequence[int]) -> Tensor:
    return F.interpolate(widened(grid), size, mode="bilinear")


@rewrites(Spread)
class FastSpread(Spread):
    def forward(self, like: Tensor, grid: Tensor) -> Tensor:
        if needs_gradient(grid):  # on a GPU, only the gradient of matrix products is repeatable
            return super().forward(like, grid)
        return whole_image().spread(grid, like, _interpolate if is_eager_cpu(grid) else _bilinear).to(like.dtype)


@rewrites(Downsample)
class FastDownsample(Downsample):
    def forward(self, x: Tensor) -> Tensor:
        (height, width), factor = x.shape[-2:], self.factor
        if not is_cpu_inference(x) or x.stride(3) != 1 or height % factor or width % factor:
            return super().forward(x)
        out = empty(x, (*x.shape[:2], height // factor, width // factor))
        launch("area_average", x, out)
        return out


@rewrites(Upsample)
class FastUpsample(Upsample):
    def forward(self, x: Tensor) -> Tensor:
        if self.mode != "bilinear" or not is_cpu_inference(x):
            return super().forward(x)
        return _interpolate(x, (x.shape[2] * self.factor, x.shape[3] * self.factor))


@rewrites(Skip)
class FastSkip(Skip):
    def forward(self, fine: Tensor, coarse: Tensor) -> Tensor:
        (batch, channels, height, width), factor = coarse.shape, self.factor
        if not is_cpu_inference(fine, coarse) or fine.shape != (batch, channels, height * factor, width * factor):
            return super().forward(fine, coarse)
        out = empty(fine, fine.shape, memory_format(fine))
        phases = [(..., slice(y, None, factor), slice(x, None, factor)) for y, x in product(range(factor), repeat=2)]
        launch("copy_add", [coarse] * len(phases), [fine[at] for at in phases], [out[at] for at in phases])
        return out


@rewrites(PixelUnshuffle)
class FastPixelUnshuffle(PixelUnshuffle):
    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), factor = x.shape, self.factor
        if not is_cpu_inference(x) or height % factor or width % factor:
            return super().forward(x)
        # A dense convolution usually comes next.
        out = empty(x, (batch, channels * factor**2, height // factor, width // factor), NHWC)
        launch("pixel_unshuffle", out, to_format(x, NCHW))
        return out


@rewrites(PixelShuffle)
class FastPixelShuffle(PixelShuffle):
    def forward(self, x: Tensor) -> Tensor:
        (batch, channels, height, width), factor = x.shape, self.factor
        if not is_cpu_inference(x) or channels % factor**2:
            return super().forward(x)
        out = empty(x, (batch, channels // factor**2, height * factor, width * factor))
        launch("pixel_shuffle", x, out)
        return out
