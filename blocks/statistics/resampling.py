"""From a small grid to the image that it covers.

Matrix products export at any size, and can give a window alone. Positions stay integers until they are differences,
since float16 cannot count past 2048.
"""

from collections.abc import Sequence

import torch
from torch import Tensor

from ...kernels.tensors import widened


def linear_weights(cells: int, length: int, like: Tensor, part: slice | None = None) -> Tensor:
    """(pixels, cells): linear interpolation between the centres of `cells` equal parts of a side."""
    spacing = 2 * length  # of the centres, in a unit that makes every position whole
    start, stop = (0, length) if part is None else (part.start, part.stop)
    pixels = torch.arange(start, stop, device=like.device)
    position = ((2 * pixels[:, None] + 1) * cells - length).clamp(0, (cells - 1) * spacing)
    distance = position - torch.arange(cells, device=like.device) * spacing
    return (spacing - distance.abs()).clamp(min=0).to(like.dtype) / spacing


def interpolate(grid: Tensor, size: Sequence[int], window: Sequence[slice | None] = (None, None)) -> Tensor:
    """`grid` enlarged bilinearly to `size`, or only the rows and columns of that in `window`."""
    grid = widened(grid)
    down, across = (linear_weights(grid.shape[2 + axis], size[axis], grid, window[axis]) for axis in (0, 1))
    with torch.autocast(grid.device.type, enabled=False):
        return down @ (grid @ across.T)
