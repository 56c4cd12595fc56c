"""The log brightness in Triton."""

import triton.language as tl
from torch import Tensor

from ..tensors import ceil_div
from ..triton_common import OPTIONS, kernel
from ..triton_maps import at_least, read, run_of_pixels, strided, write

_PIXELS = tl.constexpr(512)


def forward(x: Tensor, offset: float, out: Tensor) -> None:
    tiles = ceil_div(x.shape[2] * x.shape[3], _PIXELS.value)
    _log_brightness[(len(x) * tiles,)](strided(x), strided(out), *x.shape[1:], tiles, offset, **OPTIONS)


@kernel
def _log_brightness(
    x: tl.tuple,
    out: tl.tuple,
    channels: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    tiles: tl.tensor,
    offset: tl.tensor,
) -> None:
    image, at = tl.program_id(0) // tiles, run_of_pixels(tl.program_id(0) % tiles, height, width, _PIXELS)
    sums = tl.zeros((_PIXELS,), tl.float32)
    for channel in range(channels):
        sums += read(x, image, channel, *at)
    write(out, image, 0, *at, tl.log(at_least(sums / channels, 0.0) + offset))
