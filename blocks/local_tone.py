from collections.abc import Sequence

from torch import Tensor

from ..common.errors import LowlightError
from ..kernels.tone.op import local_tone
from .registry import register_block
from .tone import Tone


@register_block("local_tone")
class LocalTone(Tone):
    """`tone` with a gain that follows the light, for inputs (image, settings, overview[, illumination, local]).

    `illumination` is a map of log brightness that keeps its edges but holds no detail, so a gain that depends on it
    keeps the detail. Shadows get the log gain g, and lit areas (1 - u) * g. g takes the overview's mean to mid grey
    or, in a photo with both shadows and lit areas, opens the shadows. u is 1 in such a photo, and
    otherwise grows with how much g would push past white.

    `settings` are those of `tone`. The three channels of `local` correct the shadows' gain, u and the level from
    which light is spared. Black is never lifted, white stays white, and a grey photo is not tinted. The formula
    is in kernels/tone/reference.py.
    """

    def __init__(self, in_channels: Sequence[int]) -> None:
        if tuple(in_channels[:1]) != (3,) or tuple(in_channels[2:]) not in ((3,), (3, 1, 3)):
            raise LowlightError("takes an RGB image, settings, its overview and, optionally, maps of 1 and 3 channels")
        super().__init__(in_channels[:3])

    def forward(
        self,
        image: Tensor,
        settings: Tensor,
        overview: Tensor,
        illumination: Tensor | None = None,
        local: Tensor | None = None,
    ) -> Tensor:
        return local_tone(image, settings, overview, illumination, local)
