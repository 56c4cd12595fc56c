"""Between an image and a small grid that covers it, in one pass. Each gives None where its kernel does not apply.

The references are `overview` and `spread` in `blocks.statistics`.
"""

from collections.abc import Sequence

from torch import Tensor

from .gate import inferring
from .launch import allocate, is_planar, launch
from .layout import laid_out


def overview_in_one_pass(x: Tensor, size: int) -> Tensor | None:
    if not inferring(x):
        return None
    out = allocate(x, (*x.shape[:2], size, size), planar=True)
    launch("overview", x, laid_out(x, planar=True), out)
    return out


def spread_in_one_pass(grid: Tensor, size: Sequence[int]) -> Tensor | None:
    if not inferring(grid):
        return None
    planar = is_planar(grid)
    out = allocate(grid, (*grid.shape[:2], *size), planar)
    launch("spread", grid, grid, planar, out)
    return out
