"""The area average in plain PyTorch.

Matrix products, unlike adaptive pooling, weigh split pixels exactly and export at any size. Positions stay integers
until they are differences, since float16 cannot count past 2048.
"""

import torch
from torch import Tensor

from ..tensors import widened


def area_weights(cells: int, length: int, like: Tensor, part: slice | None = None) -> Tensor:
    """(cells, pixels): the share that each pixel, or each in `part`, has in each of `cells` equal parts of a side."""
    start, stop = (0, length) if part is None else (part.start, part.stop)
    edges = torch.arange(cells + 1, device=like.device)[:, None] * length
    covered = (edges - torch.arange(start, stop, device=like.device) * cells).clamp(0, cells)
    return (covered[1:] - covered[:-1]).to(like.dtype) / length


def area_average(x: Tensor, size: int) -> Tensor:
    x = widened(x)
    with torch.autocast(x.device.type, enabled=False):
        return area_weights(size, x.shape[2], x) @ x @ area_weights(size, x.shape[3], x).T
