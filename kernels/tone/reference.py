"""Both tone ops in plain PyTorch. Each turns its settings into a `ToneCurve`, which `expose` applies to the pixels."""

import math
from typing import NamedTuple

import torch
import torch.nn.functional as F
from torch import Tensor

from ..curve.reference import iterative_curve
from ..exposure import FLOOR, MID_GREY, luma, ramp
from ..tensors import as_output, widened

TOLERATED_OVERSHOOT = 0.04
# Each pair is the start and end of a ramp. A photo is uneven if it has both these shares of shadows and lit areas.
SHADOW_LEVEL, SHADOW_SHARE = (0.22, 0.16), (0.14, 0.2)
LIT_LEVEL, LIT_SHARE = (0.58, 0.68), (0.015, 0.045)
# The gain of an uneven photo is the one that takes its shadows' mean here. Only the darkest of them get all of it.
OPEN_SHADOW = 0.37
# Light above this level gets no extra gain.
CEILING = 0.56
# The share of the illumination's contrast that the gain may take away. At 1, two levels would come out alike.
COMPRESSION = 0.87
# sRGB is linear near black, so more light raises dark levels by more than the gain. Below this level that fades.
TOE = 0.01
# Enough to take one 8-bit level to white. Black needs no gain in particular, so nothing else would bound it.
MOST_LOG_GAIN = 5.5
# tanh(t + BEND * t^3) is nearly a straight line from t = -1 to 1.
BEND = 0.55


class ToneCurve(NamedTuple):
    """What is done to an image's pixels. Each is 1x1, and for each channel or for all."""

    lift: Tensor  # of the black level
    toe: Tensor | None  # the lift fades out below this level, so black stays black
    gain: Tensor
    latitude: Tensor  # the most by which the shade changes the log gain
    knee: Tensor
    steps: Tensor  # of the luminance curve
    saturation: Tensor


def tone(image: Tensor, settings: Tensor, overview: Tensor, shade: Tensor | None = None) -> Tensor:
    exposure, knee, colour, black, saturation, steps = _split(settings, image)
    overview = widened(overview).clamp(min=0)
    log_gain = _log_gain(exposure, _mean(overview))
    fade = torch.tanh(log_gain)
    gain = torch.exp(log_gain + 0.5 * fade * torch.tanh(colour))
    lift = 0.4 * fade * torch.tanh(black) / gain
    contrast = _contrast(knee, steps, saturation, fade, _overshoot(log_gain, overview))
    return expose(image, shade, ToneCurve(lift, None, gain, 0.5 * log_gain, *contrast))


def local_tone(
    image: Tensor, settings: Tensor, overview: Tensor, illumination: Tensor | None = None, local: Tensor | None = None
) -> Tensor:
    exposure, knee, colour, black, saturation, steps = _split(settings, image)
    overview = widened(overview).clamp(min=0)
    level = _mean(overview)
    log_gain = _log_gain(exposure, level).clamp(max=MOST_LOG_GAIN)
    lit_log_gain, shade, uneven = log_gain, None, torch.zeros_like(level)
    if illumination is not None and local is not None:
        opening, sparing, ceiling = torch.tanh(local.to(exposure.dtype)).split(1, 1)
        uneven, shadow_level = _unevenness(overview)
        log_gain = torch.lerp(log_gain, torch.log(OPEN_SHADOW / shadow_level) + 0.12 * opening, uneven)
        lit_log_gain = log_gain * (1 - uneven) * _firmness(_overshoot(log_gain, overview) * torch.exp(1.5 * sparing))
        span = log_gain / COMPRESSION + 0.2
        shade = _shade(illumination, math.log(CEILING) + 0.05 * (ceiling - span), span)

    colourful = ramp(_mean((overview - overview.mean(1, keepdim=True)).abs()) / (level + FLOOR), 0.003, 0.02)
    colour, black, steps = (_towards_grey(values, colourful) for values in (colour, black, steps))
    fade = torch.tanh(lit_log_gain)
    latitude = (log_gain - lit_log_gain) / 2
    gain = torch.exp(lit_log_gain + latitude + 0.5 * fade * torch.tanh(colour))
    lift = 0.4 * (1 - uneven) * torch.tanh(log_gain) * torch.tanh(black) * torch.exp(-log_gain)
    toe = (1e4 * lift.detach()).clamp(1e-4, TOE)  # next to none where the lift is negative
    knee, steps, saturation = _contrast(knee, steps, saturation, fade, _overshoot(lit_log_gain, overview))
    knee = torch.maximum(0.95 * uneven, knee)
    return expose(image, shade, ToneCurve(lift, toe, gain, latitude, knee, steps, saturation))


def expose(image: Tensor, shade: Tensor | None, curve: ToneCurve) -> Tensor:
    x, lift, gain = widened(image), curve.lift, curve.gain
    if curve.toe is not None:
        level = x.clamp(min=1e-6)
        lift = lift * level / (level + curve.toe)
    if shade is not None:
        gain = gain * torch.exp(curve.latitude * torch.tanh(widened(shade)))
    exposed = shoulder(torch.addcmul(x, lift, 1 - x), gain, curve.knee).clamp(min=-0.25)
    curved = iterative_curve(exposed, curve.steps)
    chroma = curved - curved.mean(1, keepdim=True)
    return as_output(torch.addcmul(curved, curve.saturation * chroma, 1 - curved), image)


def shoulder(x: Tensor, gain: Tensor, knee: Tensor) -> Tensor:
    """Multiplies shadows by `gain` >= 1 and rolls highlights off, so that 1, and nothing below it, maps to 1.

    It is the lower root of knee * y^2 - (1 + (gain - 1 + knee) * x) * y + gain * x = 0. A knee of 0 gives
    Reinhard's curve, a knee near 1 approaches min(gain * x, 1), and a gain of 1 is the identity.
    """
    # The quadratic formula, arranged for float16: nothing grows past `gain`, and nothing cancels near white.
    root, softened = gain.sqrt(), (1 - knee) * x
    u, v = x * root, (1 - softened) / root
    discriminant = torch.addcmul((u - v).square(), softened, 1 - x, value=4)
    return 2 * u / (u + v + discriminant.clamp(min=1e-8).sqrt())


def _split(settings: Tensor, image: Tensor) -> tuple[Tensor, ...]:
    channels = image.shape[1]
    sections = [1, 1, channels, channels, 1, settings.shape[1] - 3 - 2 * channels]
    return settings.to(torch.promote_types(image.dtype, torch.float32)).split(sections, 1)


def _mean(x: Tensor) -> Tensor:
    return x.mean((1, 2, 3), keepdim=True)


def _log_gain(exposure: Tensor, level: Tensor) -> Tensor:
    return F.softplus(exposure + torch.log(MID_GREY / (level + FLOOR)), 12)


def _overshoot(log_gain: Tensor, overview: Tensor) -> Tensor:
    return _mean(F.relu(log_gain.detach().exp() * overview - 1))


def _firmness(overshoot: Tensor) -> Tensor:
    return 1 / (1 + (overshoot / TOLERATED_OVERSHOOT) ** 2)


def _contrast(
    knee: Tensor, steps: Tensor, saturation: Tensor, fade: Tensor, overshoot: Tensor
) -> tuple[Tensor, Tensor, Tensor]:
    """These three settings, each in its range."""
    # A hard knee or a steep curve would flatten lamps and skies, so both soften as more is pushed past white.
    firmness = _firmness(overshoot)
    # From -1/4 to 1. Given more room, training drains the colour to hide noise.
    saturation = fade * (1.25 * torch.sigmoid(saturation - math.log(4)) - 0.25)
    return 0.95 * firmness * torch.sigmoid(knee + 2), firmness * fade * torch.tanh(steps), saturation


def _unevenness(overview: Tensor) -> tuple[Tensor, Tensor]:
    """How surely, from 0 to 1, the photo has both shadows and lit areas; and the shadows' mean level."""
    level = luma(overview)
    shadows = ramp(level, *SHADOW_LEVEL)
    shadow_share, lit_share = _mean(shadows), _mean(ramp(level, *LIT_LEVEL))
    uneven = ramp(shadow_share, *SHADOW_SHARE) * ramp(lit_share, *LIT_SHARE)
    return uneven, _mean(shadows * level) / (shadow_share + 1e-3) + FLOOR


def _shade(illumination: Tensor, ceiling: Tensor, span: Tensor) -> Tensor:
    """A map whose tanh goes from -1 at `ceiling` to 1 at `span` below it, nearly in a straight line."""
    t = torch.addcmul(2 * ceiling / span - 1, illumination, -2 / span)
    return torch.addcmul(t, t, t * t, value=BEND)


def _towards_grey(values: Tensor, colourful: Tensor) -> Tensor:
    """Makes each three values alike as `colourful` nears 0."""
    triples = values.reshape(-1, values.shape[1] // 3, 3, 1)
    return torch.lerp(triples.mean(2, keepdim=True), triples, colourful).reshape(-1, values.shape[1], 1, 1)
