"""Enhancing a video file."""

from collections.abc import Callable
from functools import partial
from pathlib import Path

import torch

from ..common.errors import require
from .enhancer import Enhancer
from .runner import CPU_BUDGET
from .stream import Stream

# Past this, frames wait for one another's statistics.
MOST_FRAMES_AT_ONCE = 8


def enhance_video(
    source: Path,
    target: Path,
    enhancer: Enhancer,
    side_by_side: bool = False,
    strip_metadata: bool = False,
    progress: Callable[[float], None] = lambda share: None,
) -> list[str]:
    """Returns notes on what was changed or left out. `progress` is told what share of the file is done."""
    require("av", "video")
    from ..media.video import rewrite_video

    return rewrite_video(
        source,
        target,
        lambda: Stream(enhancer).prepare,
        frames_at_once=partial(_frames_at_once, enhancer),
        device=enhancer.device,
        side_by_side=side_by_side,
        strip_metadata=strip_metadata,
        progress=progress,
    )


def _frames_at_once(enhancer: Enhancer, pixels: int) -> int:
    """On a CPU, a frame for each thread, as far as memory allows.

    Threads that share one frame meet after every operation, and wait there whenever the encoder has taken a core.
    """
    if enhancer.device.type != "cpu":
        return 1
    fitting = int(CPU_BUDGET / max(1, enhancer.runner.profile.bytes_per_pixel * pixels))
    return max(1, min(fitting, torch.get_num_threads(), MOST_FRAMES_AT_ONCE))
