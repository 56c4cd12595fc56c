from collections.abc import Sequence

import torch
from torch import Tensor

from ...blocks import AFAB, whole_image
from ...blocks.afab import weighted_sum
from ...blocks.channel_conv import ChannelConv
from ...blocks.statistics import MEASURED
from ...kernels.tensors import memory_format
from ..bands import in_bands
from ..level_sum import LevelSum
from ..native import NHWC, is_eager_cpu
from ..table import is_pure, rewrites


@rewrites(AFAB)
class FastAFAB(AFAB):
    has_training_form = True

    def forward(self, *levels: Tensor) -> Tensor:
        if torch.is_grad_enabled() and self._trains_on_kernels(levels):
            return LevelSum.apply(self.select.weight, *levels)
        count, widest = len(levels), levels[0][:1].numel()
        weights = self.level_weights(in_bands(lambda *bands: sum(bands[1:], bands[0]), levels, widest, 0))
        return in_bands(lambda *both: weighted_sum(both[:count], both[count:]), [*levels, *weights], widest, 0)

    def _trains_on_kernels(self, levels: Sequence[Tensor]) -> bool:
        if not (type(self.select) is ChannelConv and is_pure(self) and whole_image() is MEASURED):
            return False
        if not is_eager_cpu(*levels, self.select.weight) or len(self.select.weight) != len(levels):
            return False
        return all(x.shape == levels[0].shape and memory_format(x) == NHWC for x in levels)
