"""What a block tells the graph builder about itself."""

from collections.abc import Sequence
from fractions import Fraction

from torch import nn

from ..common.errors import LowlightError


class Block(nn.Module):
    """Base of the zoo's blocks. The constructor's first argument is the input's channel count, or a list of
    them if `forward` takes several inputs; the others are the block's options in a recipe.

    Attributes:
        out_channels: channels of the output.
        scale: the output's size over the first input's, or None if the output has a fixed size.
        reach: how many pixels of the first input, on each side, one output pixel depends on, whole-image
            statistics aside. None means unknown, and a model with such a block cannot run in tiles.
    """

    def __init__(self, out_channels: int, reach: int | None = None, scale: Fraction | int | None = 1) -> None:
        super().__init__()
        self.out_channels = out_channels
        self.reach = reach
        self.scale = scale


def same_channels(in_channels: Sequence[int]) -> int:
    """The one channel count that all inputs must share."""
    if len(set(in_channels)) != 1:
        raise LowlightError(f"the inputs need equal channel counts, but have {', '.join(map(str, in_channels))}")
    return in_channels[0]


def odd(kernel: int) -> int:
    """An even kernel has no centre, and would shift the picture."""
    if kernel < 1 or kernel % 2 == 0:
        raise LowlightError(f"a kernel size must be odd and positive, not {kernel}")
    return kernel


def positive(**counts: float) -> None:
    for name, count in counts.items():
        if count <= 0:
            raise LowlightError(f"{name} must be positive, not {count}")
