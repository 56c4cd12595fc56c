"""Runs a chain of layers a band of rows at a time.

The maps between the layers then stay in the cache, and in memory that malloc recycles. A whole map would get fresh
pages from the system, which take longer to fault in than a convolution takes to fill them.
"""

import math
import threading
from collections.abc import Callable, Sequence
from itertools import pairwise

import torch
from torch import Tensor

from ..kernels.tensors import memory_format
from .copying import copy_add
from .native import empty, is_cpu_inference

# Bytes of the chain's widest map in a band: the aim, and what it may grow to.
BAND_BYTES, MAX_BAND_BYTES = 8 << 20, 12 << 20
ROWS_PER_MARGIN = 24  # a band grows until its two margins are this small a part of it


class _State(threading.local):
    in_band = False


_state = _State()


def fits_one_band(elements: int) -> bool:
    return 4 * elements <= BAND_BYTES


def in_bands(
    function: Callable[..., Tensor],
    inputs: Sequence[Tensor],
    widest: int,
    margin: int,
    rows: int | None = None,
    layout: torch.memory_format | None = None,
    residual: Tensor | None = None,
    out: Tensor | None = None,
) -> Tensor:
    """`function(*inputs)`, for a function whose output at a pixel depends on nothing further than `margin` rows away.

    Args:
        inputs: maps, and 1x1 tensors that hold for a whole image.
        widest: the elements, for each image, of the largest map that the function makes.
        rows: how many rows to count every map as having; by default the first's. It divides all their heights.
        layout: the memory format of a result that is put together from bands; by default theirs.
        residual, out: where to write the result, and what to add to it first. Only under `is_cpu_inference`.
    """
    batch, rows = inputs[0].shape[0], rows or inputs[0].shape[2]
    fits = _state.in_band or fits_one_band(widest * batch)
    if fits or not is_cpu_inference(*inputs) or not _line_up(inputs, rows):
        whole = function(*inputs)
        if out is not None:
            copy_add([whole], [out], () if residual is None else [residual])
        return whole if out is None else out
    row_bytes = 4 * widest / rows
    tall = max(BAND_BYTES / row_bytes, min(ROWS_PER_MARGIN * margin, MAX_BAND_BYTES / row_bytes), 4 * margin, 1)
    count, images = math.ceil(rows / tall), max(1, int(tall / rows))

    _state.in_band = True
    try:
        for image in range(0, batch, images):
            some = slice(image, image + images)
            for first, last in pairwise(rows * band // count for band in range(count + 1)):
                start, stop = max(first - margin, 0), min(last + margin, rows)
                band = function(*(x[some] if x.shape[2] == 1 else _rows(x[some], start, stop, rows) for x in inputs))
                if out is None:
                    shape = (batch, band.shape[1], band.shape[2] * rows // (stop - start), band.shape[3])
                    out = empty(band, shape, memory_format(band) if layout is None else layout)
                core = _rows(band, first - start, last - start, stop - start)
                addends = () if residual is None else [_rows(residual[some], first, last, rows)]
                copy_add([core], [_rows(out[some], first, last, rows)], addends)
    finally:
        _state.in_band = False
    assert out is not None
    return out


def _line_up(inputs: Sequence[Tensor], rows: int) -> bool:
    return all(x.ndim == 4 and len(x) == len(inputs[0]) and (x.shape[2] == 1 or x.shape[2] % rows == 0) for x in inputs)


def _rows(x: Tensor, start: int, stop: int, rows: int) -> Tensor:
    scale = x.shape[2] // rows
    return x.narrow(2, start * scale, (stop - start) * scale)
