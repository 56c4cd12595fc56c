"""The sweeps over an image's tiles that measure its statistics and render it."""

import math

import torch
from torch import Tensor, nn

from ...blocks.statistics import Statistic
from ..buffers import ImageBuffers
from ..model_profile import ModelProfile
from .blending import ExposureGuide, opacity
from .estimate import PatchSample
from .geometry import Tile, cut, round_up
from .patches import Patches
from .sources import TileGatherer, TileReplayer

# The statistics have settled when correcting them moves the picture by less than this: 52 dB, or 0.6 of 255.
TOLERANCE = 10 ** (-52 / 20)
# A correction is itself off by up to about this share of what it changes.
CORRECTION_ERROR = 1 / 3
# The pixels in the sample of patches, as a share of the photo's and at the two extremes.
SAMPLE_SHARE, LEAST_SAMPLE, LARGEST_SAMPLE = 1 / 6, 256 * 256, 3 << 19
# Blended tiles lie on this grid too, because a module that declares nothing may still halve the image a few times.
BLENDED_GRID = 32


class Tiler:
    """Runs `model` on one image, in tiles of about `side`, margins included."""

    def __init__(self, model: nn.Module, profile: ModelProfile, buffers: ImageBuffers, side: int) -> None:
        self.model, self.profile, self.buffers, self.side = model, profile, buffers, side
        grid, margin = profile.multiple, profile.margin
        if profile.obstacle:
            grid = math.lcm(grid, BLENDED_GRID)
            margin = round_up(side // 10, grid)
            side = max(side, 5 * margin)  # no pixel may lie in three tiles of a row
        self.tiles = cut(buffers.height, buffers.width, side, margin, profile.multiple, grid)
        self._grid, self._patch_margin = grid, round_up(max(min(margin, 64) // 4, 8), grid)

    def measure(self) -> list[Statistic]:
        return self._exact_statistics() if not self.profile.is_chain else self._settle()

    def render(self, statistics: list[Statistic] | None) -> None:
        if statistics is None and self.profile.is_chain:
            self._settle()
        else:
            self._sweep(TileReplayer(self.measure() if statistics is None else statistics))

    def _sweep(self, source: TileReplayer, held: list[tuple[Tile, Tensor]] | None = None) -> None:
        """Render every tile. The cores of tiles that agree go into `held`, if it is given, and not into the result."""
        guide = None
        if self.profile.sees_far and len(self.tiles) > 1:
            guide = ExposureGuide(self.model, source.statistics, self.buffers, self.side, self._grid)
        result = self.buffers.result
        for tile in self.tiles:
            x = self.buffers.read(tile.window)
            source.move_to(tile, x)
            output = source.run(self.model, x)
            if self.profile.obstacle:
                self.buffers.write(x, guide.match(tile, x, output) if guide else output, tile.window, opacity(tile, x))
            elif held is None:
                self.buffers.write(tile.inner(x), tile.inner(output), tile.core)
            else:
                dtype = torch.float16 if result.dtype == torch.uint8 else torch.float32
                held.append((tile, tile.inner(output).to(result.device, dtype, copy=True)))

    def _exact_statistics(self) -> list[Statistic]:
        """Those that depend on no other, from a sweep that runs the model only as far as the last of them."""
        source = TileGatherer([], known=0)
        for tile in self.tiles if self.profile.independent else ():
            source.move_to(tile, self.buffers.read(tile.window))
            source.run_until(self.model, source.pixels, self.profile.independent)
        return source.gathered()

    def _settle(self) -> list[Statistic]:
        """Render with statistics that depend on one another, and return them.

        An exact chain would take a sweep for each link. Instead a sample of patches estimates them all, and the sweep
        that renders also measures what each really is. If correcting them would show, a change of colour is tried in
        their place, and only failing that is the sweep repeated. Each sweep makes one more link exact, so this ends
        whatever the model.
        """
        patches = Patches(self.buffers, self._patch_margin, self.profile.multiple)
        pixels = min(SAMPLE_SHARE * self.buffers.height * self.buffers.width, LARGEST_SAMPLE, self.side**2)
        sample = PatchSample(self.model, self.buffers, *patches.sample(int(max(pixels, LEAST_SAMPLE))))
        statistics, colour_map = sample.estimate(self._exact_statistics()), None
        held: list[tuple[Tile, Tensor]] = []
        for known in range(self.profile.independent, self.profile.requests + 1):
            source = TileGatherer(statistics, known)
            held.clear()
            self._sweep(source, held)
            correction = sample.correct(source.gathered())
            statistics = correction.statistics
            if not correction.change >= TOLERANCE:  # a NaN is reported by the caller
                break
            if held and math.hypot(correction.remainder, CORRECTION_ERROR * correction.change) < TOLERANCE:
                colour_map = correction.colour_map
                break
        while held:
            tile, output = held.pop()
            output = output.to(self.buffers.device)
            self.buffers.write(self.buffers.read(tile.core), colour_map(output) if colour_map else output, tile.core)
        return statistics
