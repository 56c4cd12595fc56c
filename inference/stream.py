"""Frames of a video or a camera, with the exposure held steady."""

import math
from collections.abc import Callable
from functools import partial
from pathlib import Path
from typing import Any

from torch import Tensor, nn

from ..common.errors import LowlightError
from . import image_types
from .enhancer import Enhancer
from .frames import FrameBuffers
from .settings import DEFAULT_MODEL
from .smoothing import StatisticsSmoother


class Stream:
    """Enhances one camera's frames in order. Takes and returns the same kinds of image as an `Enhancer`.

    The model's whole-image statistics follow a changing scene smoothly, barely move while most of the picture is
    still, so that a blinking lamp does not pump the background, and start afresh at a cut.

    Args:
        model: an `Enhancer`, which streams may share, or what one takes as its model.
        fps: the frame rate, for frames that come without a time.
    """

    def __init__(self, model: Enhancer | str | Path | nn.Module = DEFAULT_MODEL, fps: float = 30.0) -> None:
        if not 0 < fps < math.inf:
            raise LowlightError(f"fps must be positive and finite, not {fps}")
        self.enhancer = model if isinstance(model, Enhancer) else Enhancer(model)
        self.fps = fps
        self.reset()

    def reset(self) -> None:
        """Forget the frames so far, as a cut does."""
        self._smoother = StatisticsSmoother(self.enhancer.runner)
        self._time: float | None = None

    def __call__(self, frame: Any, time: float | None = None) -> Any:
        """`time` is the frame's timestamp in seconds. NaN or infinity, which some cameras give, counts as none."""
        return image_types.apply(partial(self.process, time=time), frame)

    def process(self, images: Tensor, time: float | None = None) -> Tensor:
        if len(images) != 1:
            raise LowlightError(f"a stream takes one frame at a time, not {len(images)}")
        return self.enhancer.process(images, partial(self._smoother.render, seconds=self._elapsed(time)))

    def prepare(self, frame: Tensor, time: float | None = None) -> Callable[[], Tensor]:
        """`process` in two steps, for a video file's frame as `FrameBuffers` takes and returns it.

        This step must be in order. The one that it returns can run beside later frames'.
        """
        enhancer = self.enhancer
        if enhancer.strength == 0:
            return lambda: frame
        buffers = FrameBuffers(frame, enhancer.strength)
        with enhancer.running():
            self._smoother.follow(buffers, self._elapsed(time))
        statistics = self._smoother.statistics

        def render() -> Tensor:
            with enhancer.running():
                return buffers.rendered(enhancer.runner, statistics)

        return render

    def _elapsed(self, time: float | None) -> float:
        time = float(time) if time is not None and math.isfinite(time) else None
        previous, self._time = self._time, time
        return 1 / self.fps if time is None or previous is None or time <= previous else time - previous
