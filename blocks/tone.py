from collections.abc import Sequence

from torch import Tensor

from ..common.errors import LowlightError
from ..kernels.tone.op import check_settings, tone
from .base import Block
from .registry import register_block


@register_block("tone")
class Tone(Block):
    """Exposure, white balance, black level, contrast and saturation, for inputs (image, settings, overview[, local]).

    With C image channels, the 1x1 `settings` hold: a correction to the log gain that takes the overview's mean to
    mid grey; the shoulder's knee; C colour gains; C black levels; a saturation; then C values for each step of the
    luminance curve. `local`, a one-channel map, varies the log gain by up to half. Every adjustment fades with the
    gain, so a photo that needs no gain is left alone. White stays white. The formula is in
    kernels/tone/reference.py.
    """

    def __init__(self, in_channels: Sequence[int]) -> None:
        if len(in_channels) not in (3, 4) or any(local != 1 for local in in_channels[3:]):
            raise LowlightError("takes an image, settings, an overview and, optionally, a map of one channel")
        check_settings(*in_channels[:2])
        super().__init__(in_channels[0], reach=0)

    def forward(self, image: Tensor, settings: Tensor, overview: Tensor, local: Tensor | None = None, /) -> Tensor:
        return tone(image, settings, overview, local)
