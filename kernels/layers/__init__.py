"""The layers that whole networks spend their time in.

Each is plain PyTorch, except on eager float32 CPU tensors, where it runs on csrc/cpu/layers and recycled memory.
"""

from .bands import in_bands
from .bounded_curve import bounded_curve
from .composition import Origin, composed, note_origin, origin_of
from .convolution import convolve
from .gate import eager_on_cpu, inferring
from .grids import overview_in_one_pass, spread_in_one_pass
from .launch import allocate
from .layout import add_enlarged, join, laid_out, pixel_shuffle, pixel_unshuffle
from .merge import channel_statistics, merge
from .retouch import retouch
from .scale_gates import scale_gates
from .tone import expose_in_one_pass

__all__ = [
    "Origin",
    "add_enlarged",
    "allocate",
    "bounded_curve",
    "channel_statistics",
    "composed",
    "convolve",
    "eager_on_cpu",
    "expose_in_one_pass",
    "in_bands",
    "inferring",
    "join",
    "laid_out",
    "merge",
    "note_origin",
    "origin_of",
    "overview_in_one_pass",
    "pixel_shuffle",
    "pixel_unshuffle",
    "retouch",
    "scale_gates",
    "spread_in_one_pass",
]
