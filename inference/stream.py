"""Frames of a video or a camera, with the exposure held steady."""

import math
from functools import partial
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..common.errors import LowlightError
from . import kinds
from .answers import Answer, blend
from .canvas import Canvas
from .enhancer import Enhancer
from .settings import DEFAULT_MODEL

# Changes of the scene are in natural logarithms of the level, so 0.05 is about 5%.
STILL, CUT = 0.04, 0.2
CUT_OVER_MOTION = 3
# Time constants, in seconds, with which the statistics follow a changing scene and a still one.
CHANGING_SECONDS, STILL_SECONDS = 0.3, 20.0
# A still scene is measured only this often.
REMEASURE_SECONDS = 0.5
GLANCE_CELLS = 8


class Stream:
    """Enhances one camera's frames in order. Takes and returns the same kinds of image as an `Enhancer`.

    The model's whole-image statistics follow a changing scene smoothly, barely move while most of the picture is
    still, so that a blinking lamp does not pump the background, and start afresh at a cut.

    Args:
        model: an `Enhancer`, which streams may share, or what one takes as its model.
        fps: the frame rate, for frames that come without a time.
    """

    def __init__(self, model: Enhancer | str | Path | nn.Module = DEFAULT_MODEL, fps: float = 30.0) -> None:
        if not fps > 0:
            raise LowlightError(f"fps must be positive, not {fps}")
        self.enhancer = model if isinstance(model, Enhancer) else Enhancer(model)
        self.fps = fps
        self.reset()

    def reset(self) -> None:
        """Forget the frames so far, as a cut does."""
        self._shape: torch.Size | None = None
        self._time: float | None = None
        self._motion = 0.0

    def __call__(self, frame: Any, time: float | None = None) -> Any:
        """`time` is the frame's timestamp in seconds."""
        return kinds.apply(partial(self.process, time=time), frame)

    def process(self, images: Tensor, time: float | None = None) -> Tensor:
        if len(images) != 1:
            raise LowlightError(f"a stream takes one frame at a time, not {len(images)}")
        if self.enhancer.strength == 0:
            return images.clone()
        result = torch.empty_like(images)
        with torch.inference_mode(), torch.autocast(self.enhancer.device.type, enabled=False):
            canvas = self.enhancer.canvas(images, result)
            self._follow(canvas, self._elapsed(time))
            self.enhancer.runner.render(canvas, self._answers)
        return result

    def _elapsed(self, time: float | None) -> float:
        previous, self._time = self._time, time
        return 1 / self.fps if time is None or previous is None or time <= previous else time - previous

    def _follow(self, canvas: Canvas, seconds: float) -> None:
        glance = _glance(canvas)
        if self._is_cut(glance, canvas.images.shape):
            self._answers: list[Answer] = self.enhancer.runner.measure(canvas)
            self._target, self._target_age, self._followed = self._answers, 0.0, glance
        else:
            changing = min(1.0, max(0.0, _change(glance, self._followed) / STILL - 1))
            self._target_age += seconds
            if changing or self._target_age >= REMEASURE_SECONDS:
                self._target, self._target_age = self.enhancer.runner.measure(canvas), 0.0
            weight = 1 - math.exp(-seconds * changing / CHANGING_SECONDS - min(seconds, 0.1) / STILL_SECONDS)
            self._answers = blend(self._answers, self._target, weight)
            self._followed = torch.lerp(self._followed, glance, weight)
        self._shape, self._previous = canvas.images.shape, glance

    def _is_cut(self, glance: Tensor, shape: torch.Size) -> bool:
        """A change that is large, and sudden beside the recent motion, so that a fast pan is not one."""
        if shape != self._shape:
            return True
        change, usual = _change(glance, self._previous), self._motion
        self._motion += 0.2 * (change - usual)
        return change > max(CUT, CUT_OVER_MOTION * usual)


def _glance(canvas: Canvas) -> Tensor:
    """The log level of each colour on a coarse grid. The offset keeps noise near black from counting as change."""
    rows, columns = (slice(None, None, max(1, side // 128)) for side in (canvas.height, canvas.width))
    return torch.log(F.adaptive_avg_pool2d(canvas.read((rows, columns)), GLANCE_CELLS) + 4 / 255).cpu()


def _change(glance: Tensor, other: Tensor) -> float:
    """What a third of the picture has changed by, at least. A lamp or a passer-by covers less."""
    return (glance - other).abs().mean(1).quantile(2 / 3).item()
