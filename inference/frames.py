"""A video file's frame on its way through the model, without the copies and checks that a caller's image needs."""

from torch import Tensor

from ..blocks.statistics import Statistic
from ..blocks.yuv import luma
from ..kernels.tensors import new_map
from ..media.colour import strips
from .buffers import EVERYTHING, ImageBuffers, Region, check_output, with_strength
from .runner import Runner


class FrameBuffers(ImageBuffers):
    """For a frame of float32 in [0, 1], shaped (1, 3, H, W) and on the model's device.

    The conversion to YUV clamps the result and looks for NaN, in a pass that it makes anyway, so neither is done here.
    """

    def __init__(self, frame: Tensor, strength: float) -> None:
        super().__init__(frame, new_map(frame), strength, frame.device)
        self._is_last_pass = False

    def rendered(self, runner: Runner, statistics: list[Statistic]) -> Tensor:
        """The new frame. The old one is used up, since a model may write to its input."""
        self._is_last_pass = True
        runner.render(self, statistics)
        return self.result

    def read(self, region: Region = EVERYTHING) -> Tensor:
        return self.images if self._is_last_pass and region == EVERYTHING else super().read(region)

    def write(self, x: Tensor, output: Tensor, region: Region = EVERYTHING, opacity: Tensor | None = None) -> None:
        if x is not self.images:  # a tile
            super().write(x, output, region, opacity)
            return
        check_output(x, output)
        if self.strength == 1 and not self._grey:
            self.result = output.float()
            return
        result = self.result[:, :1] if self._grey else self.result
        for rows in strips(x):
            before, after = x[:, :, rows], output[:, :, rows].float().clamp(0, 1)
            if self._grey:
                before, after = before[:, :1], luma(after)
            result[:, :, rows] = with_strength(before, after, self.strength)
        self.result = result.expand_as(x)

    def check(self) -> None:
        """Left to the conversion."""
