"""The blocks that judge and change exposure. On a CPU, each is one kernel where nothing needs a gradient."""

from torch import Tensor

from ...blocks import Tone
from ...blocks.global_pool import GlobalPool
from ...blocks.guided_filter import GuidedFit, GuidedUpsample
from ...blocks.levels import Levels
from ...blocks.local_tone import LocalTone
from ...blocks.overview import Overview
from ...blocks.scene_view import SceneView
from ...blocks.statistics import MEASURED, Source, whole_image
from ...kernels.exposure import needs_gradient
from ...kernels.levels.op import levels
from ..native import empty, is_eager_cpu, launch
from ..table import rewrite_children_of, rewrites
from .resampling import FastSpread

_STATISTICS = ("mean", "std", "max")  # as csrc/cpu/global_pool.h numbers them

rewrite_children_of(GuidedFit, LocalTone, Overview, SceneView, Tone)  # which are ops already


def _is_constant(*maps: Tensor) -> bool:
    return not any(map(needs_gradient, maps)) and is_eager_cpu(*maps)


@rewrites(GlobalPool)
class FastGlobalPool(GlobalPool):
    def forward(self, x: Tensor) -> Tensor:
        if whole_image() is not MEASURED or not _is_constant(x):
            return super().forward(x)
        out = empty(x, (x.shape[0], x.shape[1] * len(self.statistics), 1, 1))
        launch("global_pool", x, [_STATISTICS.index(name) for name in self.statistics], out)
        return out


@rewrites(Levels)
class FastLevels(Levels):
    def forward(self, x: Tensor) -> Tensor:
        return levels(x) if whole_image() is MEASURED else super().forward(x)


@rewrites(GuidedUpsample)
class FastGuidedUpsample(GuidedUpsample):
    def forward(self, guide: Tensor, fit: Tensor) -> Tensor:
        is_whole = type(whole_image()).spread is Source.spread and type(self.spread) is FastSpread
        if not (is_whole and _is_constant(guide, fit) and guide.shape[:2] == (len(fit), 1) and fit.shape[1] % 2 == 0):
            return super().forward(guide, fit)
        out = empty(guide, (len(fit), fit.shape[1] // 2, *guide.shape[2:]))
        launch("guided_upsample", guide, fit, out)
        return out
