"""Running a model on an image of any size in bounded memory."""

import math
import os
from functools import cached_property
from typing import Any

import torch
from torch import Tensor, nn

from ..blocks.statistics import Summary
from ..common.errors import LowlightError
from .answers import Answer, Answering, Loop, LoopQuestion, Measuring, Overview, Question, stopping_depth
from .canvas import Canvas
from .needs import Needs, find_needs
from .tiles import Gathering, InTile, Tile, cut, round_up

CPU_BUDGET = 2 << 30
# An image this small runs whole with any model, which saves finding the model's needs.
SMALL = 640 * 480
# On a CPU, smaller tiles lose more to their margins, and larger ones to cache misses and page faults.
FAST_SIDE = 1536
# The statistics have settled when correcting them moves the picture by less than this: 56 dB.
TOLERANCE = 10 ** (-56 / 20)
MOSAIC_SIDE, PATCH_SIDE = 384, 32
ROUGH_MARGIN = 32


class Runner:
    """Runs `model` whole where that fits, and otherwise in tiles that share the whole image's statistics.

    `tile` forces tiles of about that side, margins included, or with 0 forbids them.
    """

    def __init__(self, model: nn.Module, device: torch.device, tile: int | None = None) -> None:
        if tile is not None and tile < 0:
            raise LowlightError(f"the tile size cannot be negative ({tile})")
        self.model, self.device, self.tile = model, device, tile

    @cached_property
    def needs(self) -> Needs:
        return find_needs(self.model, self.device)

    def batch_size(self, height: int, width: int) -> int:
        """How many images of this size to run at once."""
        if self.device.type == "cpu" or self._tile_side(height, width):
            return 1
        return max(1, int(self._budget() / (self.needs.bytes_per_pixel * height * width)))

    def render(self, canvas: Canvas, answers: list[Answer] | None = None) -> None:
        """Fill in the canvas, with its own statistics or else with `answers`."""
        side = self._tile_side(canvas.height, canvas.width)
        if side is None:
            x = canvas.read()
            canvas.write(x, self.model(x) if answers is None else Answering(answers).run(self.model, x))
        elif answers is None and self.needs.questions > 1:
            self._settle(canvas, side)
        else:
            self._sweep(canvas, side, InTile(self.measure(canvas) if answers is None else answers))
        canvas.check()

    def measure(self, canvas: Canvas) -> list[Answer]:
        """The answers to the model's questions about this image."""
        questions = self.needs.questions
        if not questions:
            return []
        if side := self._tile_side(canvas.height, canvas.width):
            return self._settle(canvas, side) if questions > 1 else self._first_answer(canvas, side)
        measuring = Measuring()
        measuring.run_until(self.model, canvas.read(), questions)
        return measuring.answers

    def _budget(self) -> int:
        if self.device.type == "cuda":
            return torch.cuda.get_device_properties(self.device).total_memory // 4
        return CPU_BUDGET

    def _tile_side(self, height: int, width: int) -> int | None:
        """None if the image runs whole."""
        pixels = height * width
        if self.tile == 0 or pixels <= (self.tile**2 if self.tile else SMALL):
            return None
        needs = self.needs
        if needs.obstacle:
            self._check_whole(pixels)
            return None
        least = 3 * round_up(max(needs.reach, 1), needs.multiple)
        if self.tile:
            return max(self.tile, least)
        side = largest = max(math.isqrt(int(self._budget() / needs.bytes_per_pixel)), least)
        if self.device.type == "cpu":
            side = min(largest, max(FAST_SIDE, 8 * needs.reach))
        # A chain of statistics takes tiles several sweeps, so such a model runs whole for as long as it fits.
        return None if pixels <= (largest if needs.questions > 1 else side) ** 2 else side

    def _check_whole(self, pixels: int) -> None:
        problem = f"this model cannot run in tiles, because {self.needs.obstacle}"
        if self.tile:
            raise LowlightError(problem)
        if self.device.type == "cuda":
            memory = torch.cuda.get_device_properties(self.device).total_memory
        else:
            memory = os.sysconf("SC_PHYS_PAGES") * os.sysconf("SC_PAGE_SIZE")
        if (needed := pixels * self.needs.bytes_per_pixel) > memory / 2:
            raise LowlightError(
                f"{problem}, and {pixels / 1e6:.0f} megapixels at once need about {needed / 1e9:.0f} GB "
                f"of the {memory / 1e9:.0f} there are; a tile size of 0 tries it regardless"
            )

    def _tiles(self, canvas: Canvas, side: int, margin: int | None = None) -> list[Tile]:
        needs = self.needs
        return cut(canvas.height, canvas.width, side, needs.reach if margin is None else margin, needs.multiple)

    def _sweep(self, canvas: Canvas, side: int, source: InTile) -> None:
        for tile in self._tiles(canvas, side):
            x = canvas.read(tile.window)
            canvas.write(tile.inner(x), tile.inner(source.run_tile(self.model, tile, x)), tile.core)

    def _gather(self, canvas: Canvas, tiles: list[Tile], source: Gathering, questions: int) -> list[Answer]:
        for tile in tiles:
            source.tile = tile
            source.run_until(self.model, canvas.read(tile.window), questions)
        return source.gathered()

    def _first_answer(self, canvas: Canvas, side: int) -> list[Answer]:
        """It depends on no other, so one short sweep finds it exactly."""
        return self._gather(canvas, self._tiles(canvas, side), Gathering([], known=0), questions=1)

    def _settle(self, canvas: Canvas, side: int) -> list[Answer]:
        """Render with statistics that depend on one another, and return them.

        An exact chain would take a sweep for each link. Instead a small mosaic of the photo guesses them all. A sweep
        then measures what each really is, given the guesses before it, and the mosaic carries these corrections down
        the chain. That repeats until a correction no longer shows. Each sweep also makes one more link exact, so
        this ends whatever the model.
        """
        needs, mosaic = self.needs, _mosaic(canvas)
        first = self._first_answer(canvas, side)
        guess = Measuring(lambda index, question, measured: measured if index else first[0])
        guess.run_until(self.model, mosaic, needs.questions)
        # The first guess is too poor to keep its picture, so its sweep skips the ending and most of the margin.
        rough = self._tiles(canvas, min(side, FAST_SIDE), min(needs.reach, ROUGH_MARGIN, side // 4))
        gathered = self._gather(canvas, rough, Gathering(guess.answers, known=1), needs.questions)
        guess, picture = self._corrected(mosaic, guess, gathered)
        for known in range(1, needs.questions + 1):
            source = Gathering(guess.answers, known)
            self._sweep(canvas, side, source)
            previous = picture
            guess, picture = self._corrected(mosaic, guess, source.gathered())
            if (picture - previous).square().mean().sqrt() < TOLERANCE:
                break
        return guess.answers

    def _corrected(self, mosaic: Tensor, guess: Measuring, gathered: list[Answer]) -> tuple[Measuring, Tensor]:
        """A better guess, and the mosaic's picture under it."""
        better = Measuring(lambda index, question, now: _moved(gathered[index], guess.measured[index], now, question))
        return better, better.run(self.model, mosaic).clamp(0, 1)


def _moved(whole: Any, before: Any, now: Any, question: Question) -> Answer:
    """The whole image's answer, changed as the mosaic's has changed from `before` to `now`."""
    if isinstance(whole, Overview):
        return Overview(whole.grid + (now.grid - before.grid))
    mean = whole.mean + (now.mean - before.mean)
    var = whole.var * ((now.var + 1e-8) / (before.var + 1e-8))
    if isinstance(question, LoopQuestion):
        return Loop(mean, var, stopping_depth(var, question.stop))
    return Summary(mean, var, whole.max + (now.max - before.max))


def _mosaic(canvas: Canvas) -> Tensor:
    """Evenly spaced patches at full resolution, side by side. Shrinking the photo would lose its noise and detail."""

    def picked(length: int) -> Tensor:
        if length <= MOSAIC_SIDE:
            return torch.arange(length)
        count = MOSAIC_SIDE // PATCH_SIDE
        starts = ((torch.arange(count) + 0.5) * length / count - PATCH_SIDE / 2).long()
        return (starts[:, None] + torch.arange(PATCH_SIDE)).flatten()

    return canvas.as_input(canvas.images[:, :, picked(canvas.height)[:, None], picked(canvas.width)])
