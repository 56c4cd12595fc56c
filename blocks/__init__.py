"""Reusable blocks, one to a file. A file in this folder is registered just by being here."""

from importlib import import_module
from pkgutil import iter_modules

from .aan import AANBlock
from .acb import ACB
from .afab import AFAB
from .aiceb import AICEB
from .base import Block
from .confidence import ConfidenceHead
from .conv import Conv
from .curve import LuminanceCurve
from .dual_attention import DualAttention
from .folding import reparameterize
from .iab import IAB
from .lg_iffb import LGIFFB
from .mfab import MFAB
from .multi_scale_conv import MultiScaleConv
from .registry import BLOCKS, register_block
from .statistics import whole_image
from .tone import Tone

for _module in iter_modules(__path__):
    import_module(f"{__name__}.{_module.name}")

__all__ = [
    "ACB",
    "AFAB",
    "AICEB",
    "BLOCKS",
    "IAB",
    "LGIFFB",
    "MFAB",
    "AANBlock",
    "Block",
    "ConfidenceHead",
    "Conv",
    "DualAttention",
    "LuminanceCurve",
    "MultiScaleConv",
    "Tone",
    "register_block",
    "reparameterize",
    "whole_image",
]
