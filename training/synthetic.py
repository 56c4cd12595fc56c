"""Makes training pairs from well-exposed photos, by taking each again in poor light with a noisy camera.

Every photo goes through every stage, with a strength of zero where it was not chosen, so that there is no
branch on data and a CUDA graph can capture it all.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..blocks.statistics import MEASURED
from ..kernels.exposure import luma
from ..kernels.tone.reference import shoulder
from ..models.schema import Synthetic
from .jpeg import Jpeg
from .random_parameters import RandomParameters

MOST_LAMPS = 6


def _power(x: Tensor, exponent: Tensor | float) -> Tensor:
    """For positive `x`. On a CPU it is several times as fast as `pow`."""
    return x.log().mul_(exponent).exp_()


def to_linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb <= 0.04045, srgb / 12.92, _power((srgb.clamp(min=0) + 0.055) / 1.055, 2.4))


def to_srgb(linear: Tensor) -> Tensor:
    linear = linear.clamp(0, 1)
    return torch.where(linear <= 0.0031308, linear * 12.92, 1.055 * _power(linear.clamp(min=1e-3), 1 / 2.4) - 0.055)


class LowLightDegradation(nn.Module):
    """Maps photos (N, 3, H, W) to (dark inputs, their references)."""

    def __init__(self, config: Synthetic) -> None:
        super().__init__()
        self.config = config
        self.jpeg = Jpeg()

    @torch.no_grad()
    def forward(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        config, draw = self.config, RandomParameters(photos)
        changed = 1 - draw.bernoulli(config.unchanged)
        night, grey = changed * draw.bernoulli(config.lamps), draw.bernoulli(config.grey)
        flat = changed * (1 - night) * draw.bernoulli(config.flat)
        reference = _finished(photos, config, draw, changed, flat)
        reference = reference * torch.exp(-night * draw.uniform(0, 1) * F.relu(draw.smooth_map(4) + 0.4))

        # A flat rendering is what a raw converter gives, and such photos are seldom very dark.
        darkest = torch.lerp(draw.uniform(0, 1), draw.uniform(0.1, 0.5), flat)
        stops = config.stops[0] + (config.stops[1] - config.stops[0]) * darkest
        if config.spotlit:
            spotlit = changed * (1 - night) * (1 - flat) * draw.bernoulli(config.spotlit)
            reference, stops = _spotlit(reference, stops, draw, spotlit)
        stops = stops * _unevenness(reference, draw, draw.bernoulli(config.uneven) * (1 - flat), night)
        exposure = torch.exp(-math.log(2) * stops)
        cast = torch.exp(draw.bernoulli(config.colour) * draw.uniform(-0.15, 0.15, 3))
        light = to_linear(_flattened(reference, draw, flat)) * exposure * cast

        lamps = lamp_light(draw, night)
        reference = with_lamps(reference, lamps)
        light = light + lamps
        dark = to_srgb(light + config.noise * (1 - 0.8 * flat) * _noise(light, draw, darkest))
        if config.pedestal:
            dark = _with_pedestal(dark, draw, draw.bernoulli(config.pedestal) * (1 - flat))
        dark, reference = (torch.lerp(image, luma(image), grey) for image in (dark, reference))
        dark = (dark * 255).round() / 255
        if config.jpeg:
            dark = torch.lerp(dark, self.jpeg(dark, 100 - draw.log_uniform(2, 50)), draw.bernoulli(config.jpeg))
        return torch.lerp(reference, dark, changed), reference


def _finished(photos: Tensor, config: Synthetic, draw: RandomParameters, changed: Tensor, flat: Tensor) -> Tensor:
    """Varies the photos' look, and brings each to a good exposure, since a crop of a good photo may not have one."""
    photos = torch.lerp(photos, photos.flip(1), draw.bernoulli(0.15))
    photos = torch.lerp(luma(photos), photos, draw.uniform(0.9, 1.35) + 0.15 * flat).clamp(0, 1)
    view = MEASURED.overview(photos, 48)
    black, white = view.amin((1, 2, 3), keepdim=True), view.amax((1, 2, 3), keepdim=True)
    stretch = torch.maximum(flat, draw.bernoulli(config.stretch)) * draw.uniform(0.7, 1)
    black, white = stretch * black.clamp(max=0.25), 1 - stretch * (0.97 - white).clamp(0, 0.3)
    photos = ((photos - black) / (white - black)).clamp(0, 1)
    # Now and then a bare wall or sky, whose only texture will be noise.
    photos = torch.lerp(photos, photos.mean((2, 3), keepdim=True), draw.bernoulli(0.03) * draw.uniform(0.85, 1))

    mean = photos.mean((1, 2, 3), keepdim=True).clamp(0.05, 0.95)
    level = draw.uniform(config.level - 0.04, config.level + 0.04) - 0.1 * flat
    wanted = torch.lerp(mean, level, draw.uniform(0.6, 0.9)).clamp(min=0.33)
    wanted = torch.lerp(torch.maximum(mean, 0.3 + draw.log_uniform(0.06, 0.4)), wanted, changed)
    return shoulder(photos, torch.logit(wanted).sub(torch.logit(mean)).mul(1.25).exp(), torch.zeros_like(mean))


def _flattened(photos: Tensor, draw: RandomParameters, flat: Tensor) -> Tensor:
    """Undoes a finished photo's contrast curve, black point and saturation."""
    s_curve = photos * photos * (3 - 2 * photos)
    photos = torch.lerp(photos, s_curve, -flat * draw.uniform(0, 0.9))
    photos = torch.lerp(photos, torch.ones_like(photos), flat * draw.uniform(0.04, 0.22))
    return torch.lerp(photos, luma(photos), flat * draw.uniform(0, 0.2))


def _with_pedestal(dark: Tensor, draw: RandomParameters, chosen: Tensor) -> Tensor:
    """Black at a few levels above zero, as video cameras record it. Multiplied by the gain, it would look like fog."""
    pedestal = (dark.mean((1, 2, 3), keepdim=True) * draw.uniform(0.3, 1)).clamp(max=8 / 255)
    return torch.lerp(dark, torch.ones_like(dark), chosen * pedestal)


def _spotlit(photos: Tensor, stops: Tensor, draw: RandomParameters, spotlit: Tensor) -> tuple[Tensor, Tensor]:
    """A subject that has its own light, as from a flash, in a surround that is dark even in the reference."""
    surround = torch.sigmoid((draw.uniform(0.2, 0.9) - draw.smooth_map(5)) * draw.log_uniform(4, 30))
    photos = photos * torch.exp(-spotlit * surround * draw.uniform(0.6, 2.6))
    return photos, torch.lerp(stops, torch.lerp(draw.uniform(0, 1.5), stops.clamp(max=4), surround), spotlit)


def _unevenness(photos: Tensor, draw: RandomParameters, uneven: Tensor, night: Tensor) -> Tensor:
    """How much of the underexposure each pixel gets: patches of light, and skies and windows that stay bright."""
    patches = (1 + uneven * draw.uniform(0, 0.2) * draw.smooth_map(3)).clamp(min=0)
    bright = ((luma(photos) - draw.uniform(0.55, 0.85)) / 0.3).clamp(0, 1)
    bright = bright * MEASURED.spread(MEASURED.overview(bright, 24), photos).sqrt()
    bright = torch.lerp(bright, luma(photos).square().square(), draw.bernoulli(0.5))
    return patches * (1 - torch.maximum(uneven, night) * draw.bernoulli(0.7) * draw.uniform(0.6, 1) * bright)


def lamp_light(draw: RandomParameters, night: Tensor) -> Tensor:
    """Linear light from a few lamps, each a core that clips inside a glow."""
    height, width = draw.photos.shape[2:]
    down = torch.linspace(0, 1, height, device=night.device)[:, None] - draw.uniform(0, 1, MOST_LAMPS)
    across = torch.linspace(0, 1, width, device=night.device) - draw.uniform(0, 1, MOST_LAMPS)
    distance = (down**2 + across**2) / draw.log_uniform(0.005, 0.06, MOST_LAMPS) ** 2
    glow = draw.log_uniform(0.01, 0.6) * _power(1 + distance / 2, -draw.uniform(1.5, 2.5))
    lit = night * draw.bernoulli(0.6, MOST_LAMPS) * draw.log_uniform(0.5, 4, MOST_LAMPS)
    warmth = draw.uniform(-0.2, 0.7) * torch.arange(3, device=night.device)[:, None, None]
    core = torch.exp(-(distance.clamp(max=6) ** 2))  # an exponential that underflows is slow
    return (lit * (core + glow)).sum(1, keepdim=True) * torch.exp(-warmth)


def with_lamps(reference: Tensor, lamps: Tensor) -> Tensor:
    """A reference under `lamp_light`. The glow is not brightened with the scene, as it would hide it."""
    return torch.lerp(reference, torch.ones_like(reference), to_srgb(lamps) * 0.5 + lamps.clamp(max=1) * 0.5)


def _noise(light: Tensor, draw: RandomParameters, darkest: Tensor) -> Tensor:
    """Shot and read noise, which demosaicing shares between neighbours and between colours."""
    grain = torch.randn_like(light)
    padded = F.pad(grain, (0, 1, 0, 1), mode="replicate")
    rows = padded[:, :, 1:] + padded[:, :, :-1]
    blurred = (rows[..., 1:] + rows[..., :-1]) / 2
    grain = torch.lerp(grain, blurred, draw.bernoulli(0.5) * draw.uniform(0, 1))
    grain = torch.lerp(grain, grain.mean(1, keepdim=True) * math.sqrt(3), draw.bernoulli(0.5) * draw.uniform(0, 1))
    shot = draw.log_uniform(1e-5, 2e-3) * (1 - 0.7 * darkest)
    return grain * torch.sqrt(shot * light + draw.log_uniform(5e-5, 1.6e-3) ** 2)
