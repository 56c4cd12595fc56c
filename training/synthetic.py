"""Makes training pairs from well-exposed photos, by taking each again in poor light with a noisy camera.

Every photo goes through every stage, with a strength of zero where it was not chosen, so that there is no
branch on data and a CUDA graph can capture it all.
"""

import math

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..blocks.statistics import MEASURED
from ..blocks.tone import shoulder
from ..models.schema import Synthetic
from .jpeg import Jpeg, luma

MOST_LAMPS = 6


def to_linear(srgb: Tensor) -> Tensor:
    return torch.where(srgb <= 0.04045, srgb / 12.92, ((srgb.clamp(min=0) + 0.055) / 1.055) ** 2.4)


def to_srgb(linear: Tensor) -> Tensor:
    linear = linear.clamp(0, 1)
    return torch.where(linear <= 0.0031308, linear * 12.92, 1.055 * linear ** (1 / 2.4) - 0.055)


class _Dice:
    """Random numbers, one for each photo of a batch."""

    def __init__(self, photos: Tensor) -> None:
        self.photos = photos

    def between(self, low: float, high: float, channels: int = 1) -> Tensor:
        return self.photos.new_empty(len(self.photos), channels, 1, 1).uniform_(low, high)

    def scaled(self, low: float, high: float, channels: int = 1) -> Tensor:
        """Uniform in the logarithm."""
        return self.between(math.log(low), math.log(high), channels).exp()

    def chance(self, share: float, channels: int = 1) -> Tensor:
        return (self.between(0, 1, channels) < share).to(self.photos.dtype)

    def field(self, cells: int) -> Tensor:
        """A smooth map with a mean of zero."""
        grid = self.photos.new_empty(len(self.photos), 1, cells, cells).normal_()
        return MEASURED.spread(grid - grid.mean((2, 3), keepdim=True), self.photos)


class Darkroom(nn.Module):
    """Maps photos (N, 3, H, W) to (dark inputs, their references)."""

    def __init__(self, config: Synthetic) -> None:
        super().__init__()
        self.config = config
        self.jpeg = Jpeg()

    @torch.no_grad()
    def forward(self, photos: Tensor) -> tuple[Tensor, Tensor]:
        config, dice = self.config, _Dice(photos)
        changed = 1 - dice.chance(config.unchanged)
        night, grey = changed * dice.chance(config.lamps), dice.chance(config.grey)
        flat = changed * (1 - night) * dice.chance(config.flat)
        reference = _finished(photos, config, dice, changed, flat)
        reference = reference * torch.exp(-night * dice.between(0, 1) * F.relu(dice.field(4) + 0.4))

        # A flat rendering is what a raw converter gives, and such photos are seldom very dark.
        darkest = torch.lerp(dice.between(0, 1), dice.between(0.1, 0.5), flat)
        stops = config.stops[0] + (config.stops[1] - config.stops[0]) * darkest
        if config.spotlit:
            spotlit = changed * (1 - night) * (1 - flat) * dice.chance(config.spotlit)
            reference, stops = _spotlit(reference, stops, dice, spotlit)
        exposure = 2 ** (-stops * _unevenness(reference, dice, dice.chance(config.uneven) * (1 - flat), night))
        cast = torch.exp(dice.chance(config.colour) * dice.between(-0.15, 0.15, 3))
        light = to_linear(_flattened(reference, dice, flat)) * exposure * cast

        lamps = _lamps(dice, night)
        reference = torch.lerp(reference, torch.ones_like(reference), to_srgb(lamps) * 0.5 + lamps.clamp(max=1) * 0.5)
        light = light + lamps
        dark = to_srgb(light + config.noise * (1 - 0.8 * flat) * _noise(light, dice, darkest))
        dark, reference = (torch.lerp(image, luma(image), grey) for image in (dark, reference))
        dark = (dark * 255).round() / 255
        if config.jpeg:
            dark = torch.lerp(dark, self.jpeg(dark, 100 - dice.scaled(2, 50)), dice.chance(config.jpeg))
        return torch.lerp(reference, dark, changed), reference


def _finished(photos: Tensor, config: Synthetic, dice: _Dice, changed: Tensor, flat: Tensor) -> Tensor:
    """Varies the photos' look, and brings each to a good exposure, since a crop of a good photo may not have one."""
    photos = torch.lerp(photos, photos.flip(1), dice.chance(0.15))
    photos = torch.lerp(luma(photos), photos, dice.between(0.9, 1.35) + 0.15 * flat).clamp(0, 1)
    view = MEASURED.overview(photos, 48)
    black, white = view.amin((1, 2, 3), keepdim=True), view.amax((1, 2, 3), keepdim=True)
    stretch = torch.maximum(flat, dice.chance(config.stretch)) * dice.between(0.7, 1)
    black, white = stretch * black.clamp(max=0.25), 1 - stretch * (0.97 - white).clamp(0, 0.3)
    photos = ((photos - black) / (white - black)).clamp(0, 1)
    # Now and then a bare wall or sky, whose only texture will be noise.
    photos = torch.lerp(photos, photos.mean((2, 3), keepdim=True), dice.chance(0.03) * dice.between(0.85, 1))

    mean = photos.mean((1, 2, 3), keepdim=True).clamp(0.05, 0.95)
    level = dice.between(config.level - 0.04, config.level + 0.04) - 0.1 * flat
    wanted = torch.lerp(mean, level, dice.between(0.6, 0.9)).clamp(min=0.33)
    wanted = torch.lerp(torch.maximum(mean, 0.3 + dice.scaled(0.06, 0.4)), wanted, changed)
    return shoulder(photos, torch.logit(wanted).sub(torch.logit(mean)).mul(1.25).exp(), torch.zeros_like(mean))


def _flattened(photos: Tensor, dice: _Dice, flat: Tensor) -> Tensor:
    """Undoes a finished photo's contrast curve, black point and saturation."""
    s_curve = photos * photos * (3 - 2 * photos)
    photos = torch.lerp(photos, s_curve, -flat * dice.between(0, 0.9))
    photos = torch.lerp(photos, torch.ones_like(photos), flat * dice.between(0.04, 0.22))
    return torch.lerp(photos, luma(photos), flat * dice.between(0, 0.2))


def _spotlit(photos: Tensor, stops: Tensor, dice: _Dice, spotlit: Tensor) -> tuple[Tensor, Tensor]:
    """A subject that has its own light, as from a flash, in a surround that is dark even in the reference."""
    surround = torch.sigmoid((dice.between(0.2, 0.9) - dice.field(5)) * dice.scaled(4, 30))
    photos = photos * torch.exp(-spotlit * surround * dice.between(0.6, 2.6))
    return photos, torch.lerp(stops, torch.lerp(dice.between(0, 1.5), stops.clamp(max=4), surround), spotlit)


def _unevenness(photos: Tensor, dice: _Dice, uneven: Tensor, night: Tensor) -> Tensor:
    """How much of the underexposure each pixel gets: patches of light, and skies and windows that stay bright."""
    patches = (1 + uneven * dice.between(0, 0.2) * dice.field(3)).clamp(min=0)
    bright = ((luma(photos) - dice.between(0.55, 0.85)) / 0.3).clamp(0, 1)
    bright = bright * MEASURED.spread(MEASURED.overview(bright, 24), photos).sqrt()
    bright = torch.lerp(bright, luma(photos) ** 4, dice.chance(0.5))
    return patches * (1 - torch.maximum(uneven, night) * dice.chance(0.7) * dice.between(0.6, 1) * bright)


def _lamps(dice: _Dice, night: Tensor) -> Tensor:
    """Linear light from a few lamps, each a core that clips inside a glow."""
    height, width = dice.photos.shape[2:]
    down = torch.linspace(0, 1, height, device=night.device)[:, None] - dice.between(0, 1, MOST_LAMPS)
    across = torch.linspace(0, 1, width, device=night.device) - dice.between(0, 1, MOST_LAMPS)
    distance = (down**2 + across**2) / dice.scaled(0.005, 0.06, MOST_LAMPS) ** 2
    glow = dice.scaled(0.01, 0.6) * (1 + distance / 2) ** -dice.between(1.5, 2.5)
    lit = night * dice.chance(0.6, MOST_LAMPS) * dice.scaled(0.5, 4, MOST_LAMPS)
    warmth = dice.between(-0.2, 0.7) * torch.arange(3, device=night.device)[:, None, None]
    return (lit * (torch.exp(-(distance**2)) + glow)).sum(1, keepdim=True) * torch.exp(-warmth)


def _noise(light: Tensor, dice: _Dice, darkest: Tensor) -> Tensor:
    """Shot and read noise, which demosaicing shares between neighbours and between colours."""
    grain = torch.randn_like(light)
    blurred = F.avg_pool2d(F.pad(grain, (0, 1, 0, 1), mode="replicate"), 2, 1) * 2
    grain = torch.lerp(grain, blurred, dice.chance(0.5) * dice.between(0, 1))
    grain = torch.lerp(grain, grain.mean(1, keepdim=True) * math.sqrt(3), dice.chance(0.5) * dice.between(0, 1))
    shot = dice.scaled(1e-5, 2e-3) * (1 - 0.7 * darkest)
    return grain * torch.sqrt(shot * light + dice.scaled(5e-5, 1.6e-3) ** 2)
