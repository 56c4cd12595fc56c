"""Colour profiles whose tone curve is far from sRGB's, such as the linear ones that raw converters write."""

from functools import lru_cache

import numpy as np
import pyvips

from .writing import as_vips

# Display P3, Adobe RGB and Rec. 709 curves are closer than this, and are enhanced as they are.
_NEAR_SRGB = 0.065


@lru_cache(maxsize=8)
def tone_curves(profile: bytes, dtype: np.dtype, channels: int) -> tuple[np.ndarray, np.ndarray] | None:
    """Tables from a file's levels to 16-bit sRGB levels and back, or None if the file's are near enough."""
    ramp = np.linspace(0, 65535, 256).astype(np.uint16)
    image = as_vips(np.repeat(ramp[None, :, None], channels, axis=2))
    image.set_type(pyvips.GValue.blob_type, "icc-profile-data", profile)
    try:
        seen = np.maximum.accumulate(image.icc_transform("srgb", embedded=True, depth=16).numpy()[0].mean(1))
    except pyvips.Error:  # viewers, too, take a broken profile for sRGB
        return None
    if np.abs(seen - ramp).max() < _NEAR_SRGB * 65535:
        return None
    white = np.iinfo(dtype).max
    to_srgb = np.interp(np.linspace(0, 65535, white + 1), ramp, seen)
    from_srgb = np.interp(np.arange(65536), seen, ramp) * white / 65535
    return to_srgb.round().astype(np.uint16), from_srgb.round().astype(dtype)
