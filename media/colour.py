"""Between a file's colour space and the sRGB that models are trained on.

Spaces are named by the code points of ITU-T H.273 (CICP, nclx), or by PNG's gamma and chromaticities.
"""

import math
from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import lru_cache, reduce
from typing import Self

import numpy as np
import torch
from torch import Tensor

# CIE x and y of red, green, blue and white.
Chromaticities = tuple[float, ...]

_D65, _ILLUMINANT_C = (0.3127, 0.3290), (0.310, 0.316)
BT709: Chromaticities = (0.640, 0.330, 0.300, 0.600, 0.150, 0.060, *_D65)
P3: Chromaticities = (0.680, 0.320, 0.265, 0.690, 0.150, 0.060, *_D65)
BT2020: Chromaticities = (0.708, 0.292, 0.170, 0.797, 0.131, 0.046, *_D65)
# The primaries of PAL and NTSC video (5, 6, 7, 22) are so near BT.709's that players do not tell them apart.
_PRIMARIES: dict[int, Chromaticities] = {
    4: (0.670, 0.330, 0.210, 0.710, 0.140, 0.080, *_ILLUMINANT_C),
    8: (0.681, 0.319, 0.243, 0.692, 0.145, 0.049, *_ILLUMINANT_C),
    9: BT2020,
    10: (1.0, 0.0, 0.0, 1.0, 0.0, 0.0, 1 / 3, 1 / 3),
    11: (*P3[:6], 0.314, 0.351),
    12: P3,
}
# Likewise the curves of BT.709, BT.601, BT.2020 and gamma 2.2 are shown as sRGB's is.
_TRANSFERS: dict[int, str | float] = {5: 2.8, 8: 1.0, 9: "log100", 10: "log316", 16: "pq", 17: 2.6, 18: "hlg"}
_LOG_DECADES = {"log100": 2.0, "log316": 2.5}

# Linear light is 1 at the white of a sheet of paper, which ITU-R BT.2408 puts at 203 cd/m² in HDR.
_PEAKS = {"pq": 10_000 / 203, "hlg": 1_000 / 203}
# HDR light above this is compressed to fit below white.
_KNEE = 0.7
_SRGB_JOINT = 0.04045
# SMPTE ST 2084, and ITU-R BT.2100 for a display of 1,000 cd/m².
_PQ_M1, _PQ_M2, _PQ_C1, _PQ_C2, _PQ_C3 = 2610 / 16384, 2523 / 32, 3424 / 4096, 2413 / 128, 2392 / 128
_HLG_A, _HLG_B, _HLG_C, _HLG_GAMMA = 0.17883277, 0.28466892, 0.55991073, 1.2
_BRADFORD = np.array([[0.8951, 0.2664, -0.1614], [-0.7502, 1.7135, 0.0367], [0.0389, -0.0685, 1.0296]])

_TINY = 1e-30
# Pixels converted at a time on a CPU, so that the many small steps stay in its cache.
_STRIP_PIXELS = 1 << 16
# Up to 4K, linear light is kept while the model runs. A larger photo is converted twice, to save memory.
_MOST_VALUES_KEPT = 3 * 4096 * 2160


@dataclass(frozen=True)
class ColourSpace:
    """What RGB values mean. Its methods take images shaped (N, 1 or 3, H, W), of uint8, uint16 or floats in [0, 1].

    Args:
        transfer: "srgb", "pq", "hlg", "log100", "log316", or the exponent that makes values linear, such as 1.8.
    """

    primaries: Chromaticities = BT709
    transfer: str | float = "srgb"

    @classmethod
    def from_cicp(cls, primaries: int, transfer: int) -> Self:
        """Unspecified and unknown code points mean sRGB, as they do to viewers."""
        return cls(_PRIMARIES.get(primaries, BT709), _TRANSFERS.get(transfer, "srgb"))

    @property
    def is_hdr(self) -> bool:
        return self.transfer in _PEAKS

    def enhance(self, process: Callable[[Tensor], Tensor], images: Tensor) -> Tensor:
        """Show `process` the images as sRGB, and return its result in this space and in their type.

        What sRGB cannot hold, HDR highlights and colours outside its gamut, is set aside and added back afterwards.
        So whatever `process` leaves alone comes back as it was.
        """
        if self == SRGB:
            return process(images)

        def split() -> Iterator[tuple[slice, Tensor, Tensor]]:
            for rows in strips(images):
                light = self._light(images[:, :, rows], SRGB)
                yield rows, light, _fitted(light, _PEAKS.get(str(self.transfer), 1.0))

        kept = list(split()) if images.numel() <= _MOST_VALUES_KEPT else None
        shown = torch.empty(images.shape, dtype=torch.float32, device=images.device)
        for rows, _, fitted in kept or split():
            shown[:, :, rows] = _encode(fitted, SRGB.transfer)
        enhanced = process(shown)
        del shown
        result = torch.empty_like(images)
        for rows, light, fitted in kept or split():
            light = _restored(_decode(enhanced[:, :, rows].clamp(0, 1), SRGB.transfer), light, fitted)
            result[:, :, rows] = _levels(self._signal(light, SRGB), result.dtype)
        return result

    def convert(self, images: Tensor, target: "ColourSpace", dtype: torch.dtype | None = None) -> Tensor:
        """The same picture in `target`. From HDR to SDR, its highlights are compressed as far as its peak needs."""
        peak = None
        if self.is_hdr and not target.is_hdr:
            peak = max(self._light(images[:, :, rows], target).max().item() for rows in strips(images))
        result = torch.empty_like(images, dtype=dtype)
        for rows in strips(images):
            light = self._light(images[:, :, rows], target)
            signal = target._signal(light if peak is None else _fitted(light, peak), target)
            result[:, :, rows] = _levels(signal, result.dtype)
        return result

    def _light(self, images: Tensor, space: "ColourSpace") -> Tensor:
        """Linear light in the primaries of `space`, which is negative for a colour outside them."""
        signal = images.float().clamp(0, 1) if images.is_floating_point() else images.float() / _white(images.dtype)
        return _change_primaries(_decode(signal, self.transfer), self.primaries, space.primaries)

    def _signal(self, light: Tensor, space: "ColourSpace") -> Tensor:
        """The inverse of `_light`, as floats."""
        light = _change_primaries(light, space.primaries, self.primaries)
        return _encode(light.clamp_(min=0), self.transfer).clamp_(0, 1)


SRGB, DISPLAY_P3 = ColourSpace(), ColourSpace(P3)


def strips(images: Tensor) -> Iterator[slice]:
    """The rows to convert at a time. Each strip begins on an even one."""
    height, width = images.shape[2:]
    pairs = max(1, _STRIP_PIXELS * torch.get_num_threads() // width // 2)
    step = 2 * (pairs if images.device.type == "cpu" else height)
    return (slice(top, top + step) for top in range(0, height, step))


def _white(dtype: torch.dtype) -> int:
    return torch.iinfo(dtype).max


def _levels(signal: Tensor, dtype: torch.dtype) -> Tensor:
    return signal if dtype.is_floating_point else signal.mul_(_white(dtype)).round_()


def _brightest(light: Tensor) -> Tensor:
    return reduce(torch.maximum, light.split(1, dim=1))


def _fitted(light: Tensor, peak: float) -> Tensor:
    """`light` within [0, 1]. One gain for all channels, Reinhard's above the knee, brings `peak` to 1."""
    if peak <= 1:
        return light.clamp(0, 1)
    brightest = _brightest(light).clamp(min=_KNEE)
    over, most = (brightest - _KNEE) / (1 - _KNEE), (peak - _KNEE) / (1 - _KNEE)
    compressed = _KNEE + (1 - _KNEE) * over * (1 + over / most**2) / (1 + over)
    return (light * (compressed / brightest)).clamp_(0, 1)


def _restored(enhanced: Tensor, original: Tensor, fitted: Tensor) -> Tensor:
    """`enhanced` with the highlights and colours that were taken from `original` to make `fitted`."""
    before, after = _brightest(fitted) + _TINY, _brightest(enhanced) + _TINY
    # The part of a colour that is outside the gamut grows with the colour. Where the model has moved a channel past
    # a tenth of the brightest, well inside the gamut, that part was noise.
    growth = torch.sub(after, enhanced, alpha=10).clamp_(min=0).div_(before)
    return original.clamp(min=0).sub_(fitted).add_(enhanced).addcmul_(original.clamp(max=0), growth)


def _power(x: Tensor, exponent: float) -> Tensor:
    """Overwrites `x`. Several times as fast as `torch.pow` on a CPU."""
    return x.clamp_(min=_TINY).log_().mul_(exponent).exp_()


# The curves of sRGB and HLG are a toe and a shoulder that meet. Each is clamped to its own part and the two are added,
# which on a CPU is much faster than `torch.where`.


def _decode(signal: Tensor, transfer: str | float) -> Tensor:
    """The light that a display gives for `signal`."""
    if not isinstance(transfer, str):
        return _power(signal.clone(), transfer)
    if transfer == "srgb":
        shoulder = _power(signal.clamp(min=_SRGB_JOINT).add_(0.055).div_(1.055), 2.4).sub_(_SRGB_JOINT / 12.92)
        return shoulder.clamp_(min=0).add_(signal.clamp(max=_SRGB_JOINT), alpha=1 / 12.92)
    if transfer == "pq":
        root = _power(signal.clone(), 1 / _PQ_M2)
        return _power((root - _PQ_C1).div_(root.mul_(-_PQ_C3).add_(_PQ_C2)), 1 / _PQ_M1).mul_(_PEAKS["pq"])
    if transfer == "hlg":
        toe = signal.clamp(max=0.5)
        shoulder = (signal - _HLG_C).div_(_HLG_A).exp_().add_(_HLG_B - 1).clamp_(min=0)
        scene = shoulder.addcmul_(toe, toe, value=4).div_(12)
        return scene.mul_(_power(_luminance(scene), _HLG_GAMMA - 1).mul_(_PEAKS["hlg"]))
    return torch.exp((signal - 1) * _LOG_DECADES[transfer] * math.log(10))


def _encode(light: Tensor, transfer: str | float) -> Tensor:
    if not isinstance(transfer, str):
        return _power(light.clone(), 1 / transfer)
    if transfer == "srgb":
        shoulder = _power(light.clone(), 1 / 2.4).mul_(1.055).sub_(0.055 + _SRGB_JOINT).clamp_(min=0)
        return shoulder.add_(light.clamp(max=_SRGB_JOINT / 12.92), alpha=12.92)
    if transfer == "pq":
        root = _power(light / _PEAKS["pq"], _PQ_M1)
        return _power((root * _PQ_C2).add_(_PQ_C1).div_(root.mul_(_PQ_C3).add_(1)), _PQ_M2)
    if transfer == "hlg":
        scene = light * _power(_luminance(light) / _PEAKS["hlg"], 1 / _HLG_GAMMA - 1).mul_(12 / _PEAKS["hlg"])
        shoulder = scene.clamp(min=1).sub_(_HLG_B).log_().mul_(_HLG_A).add_(_HLG_C - 0.5)
        return shoulder.add_(scene.clamp_(max=1).sqrt_(), alpha=0.5)
    return 1 + torch.log10(light) / _LOG_DECADES[transfer]


def _luminance(light: Tensor) -> Tensor:
    red, green, blue = light.expand(-1, 3, -1, -1).split(1, dim=1)
    return (red * 0.2627).add_(green, alpha=0.6780).add_(blue, alpha=0.0593)


def _change_primaries(light: Tensor, source: Chromaticities, target: Chromaticities) -> Tensor:
    if source == target or light.shape[1] == 1:
        return light
    # White stays white, so only the differences from green need the matrix, and grey stays exactly grey.
    matrix = light.new_tensor(_matrix(source, target))[:, :, None, None]
    red, green, blue = light.split(1, dim=1)
    return torch.addcmul(green, red - green, matrix[:, 0]).addcmul_(blue - green, matrix[:, 2])


@lru_cache(maxsize=32)
def _matrix(source: Chromaticities, target: Chromaticities) -> np.ndarray:
    return np.linalg.solve(_to_cones(target), _to_cones(source))


def _to_cones(primaries: Chromaticities) -> np.ndarray:
    """From linear RGB to cone responses relative to those of its white, which is Bradford's chromatic adaptation."""
    x, y = np.reshape(primaries, (4, 2)).T
    cones = _BRADFORD @ np.array([x, y, 1 - x - y])
    colours = cones[:, :3] / cones[:, 3:]
    return colours * np.linalg.solve(colours, np.ones(3))
