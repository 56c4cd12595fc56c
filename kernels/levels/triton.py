"""The levels in Triton. One program finds an image's mean, and then writes its levels."""

import triton.language as tl
from torch import Tensor

from .. import exposure
from ..triton_common import OPTIONS, kernel
from ..triton_maps import at_least, read, run_of_pixels, strided, tanh, write

_PIXELS = tl.constexpr(1024)
_FLOOR, _MID_GREY = tl.constexpr(exposure.FLOOR), tl.constexpr(exposure.MID_GREY)


def forward(x: Tensor, out: Tensor) -> None:
    _levels[(len(x),)](strided(x), strided(out), *x.shape[1:], **OPTIONS)


@kernel
def _levels(x: tl.tuple, out: tl.tuple, channels: tl.tensor, height: tl.tensor, width: tl.tensor) -> None:
    image, runs, sums = tl.program_id(0), tl.cdiv(height * width, _PIXELS), tl.zeros((_PIXELS,), tl.float32)
    for run in range(runs):
        at = run_of_pixels(run, height, width, _PIXELS)
        for channel in range(channels):
            sums += at_least(read(x, image, channel, *at), 0.0)
    mean = tl.sum(sums) / (height * width) / channels + _FLOOR
    for run in range(runs):
        at = run_of_pixels(run, height, width, _PIXELS)
        write(out, image, 0, *at, -tl.log(mean / _MID_GREY))
        for channel in range(channels):
            ratio = (at_least(read(x, image, channel, *at), 0.0) + _FLOOR) / mean
            write(out, image, 1 + channel, *at, tl.log(ratio))
            write(out, image, 1 + channels + channel, *at, tanh((ratio - 1.0) * _MID_GREY))
