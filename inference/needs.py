"""What a model needs in order to run on a large image, found by running it on a small one."""

from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from .answers import Measuring
from .tiles import InTile, Span, Tile, round_up

# Peak memory over the inputs and output of the widest layer.
_PEAK_OVER_WIDEST = 3


class Needs(NamedTuple):
    questions: int  # how many whole-image statistics the model asks for
    bytes_per_pixel: float
    multiple: int
    reach: int
    obstacle: str | None  # why the model cannot run in tiles


def find_needs(model: nn.Module, device: torch.device) -> Needs:
    reach, multiple = getattr(model, "reach", None), getattr(model, "multiple", 1)
    margin, side = round_up(reach or 0, multiple), round_up(32, multiple)
    # Noise on a ramp, so that no part of it has the statistics of the whole.
    length = 2 * (margin + side)
    noise = torch.rand(1, 3, side, length, generator=torch.Generator().manual_seed(0))
    x = (noise * torch.linspace(0.02, 0.6, length)).to(device)

    sizes = [2 * x.nbytes]

    def note_size(module: nn.Module, inputs: tuple[Any, ...], output: Any) -> None:
        values = [value for value in (*inputs, output) if isinstance(value, Tensor) and value.ndim == 4]
        # The probe is oblong, so what is square has a fixed size.
        sizes.append(sum(value.nbytes for value in values if value.shape[2] != value.shape[3]))

    hooks = [module.register_forward_hook(note_size) for module in model.modules()]
    measuring = Measuring()
    try:
        whole = measuring.run(model, x)
    finally:
        for hook in hooks:
            hook.remove()

    obstacle = None
    if reach is None:
        obstacle = "not all of its blocks declare their reach"
    else:
        tile = Tile(Span(0, 0, side, side, side), Span(0, 0, side, side + margin, length))
        part = InTile(measuring.answers).run_tile(model, tile, x[:, :, *tile.window])
        rounding = 2e-2 if device.type == "cuda" else 1e-3  # a GPU's convolutions keep 10 bits
        if (tile.inner(part) - tile.inner(whole)).abs().max() > rounding * whole.abs().max():
            obstacle = "a block looks further than its declared reach, or pools without whole_image()"
    bytes_per_pixel = _PEAK_OVER_WIDEST * max(sizes) / (side * length)
    return Needs(len(measuring.answers), bytes_per_pixel, multiple, reach or 0, obstacle)
