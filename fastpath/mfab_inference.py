"""An MFAB without autograd: each branch adds its half of the input, and writes its half of the output."""

from collections.abc import Sequence
from itertools import takewhile
from typing import Any

from torch import Tensor, nn

from .bands import in_bands
from .convolution import FastConv
from .copying import concat
from .native import NHWC, empty
from .rewrites.dual_attention import FastDualAttention
from .table import margin_of


def infer_mfab(plain: Sequence[Any], deep: Sequence[Any], x: Tensor) -> Tensor:
    """`plain` and `deep` are the stand-ins in its two branches."""
    *extractor, attention = deep
    fits = type(attention) is FastDualAttention and all(map(_keeps_bands, plain))
    if not fits or {2 * getattr(last, "out_channels", 0) for last in (plain[-1], attention.merge)} != {x.shape[1]}:
        return concat([_chain(plain, x), _chain(deep, x)], residual=x)
    output = empty(x, x.shape, NHWC)
    (x_plain, x_deep), (to_plain, to_deep) = x.chunk(2, 1), output.chunk(2, 1)
    _into(plain, x, x_plain, to_plain)
    attention(_chain(extractor, x), x_deep, to_deep)
    return output


def _keeps_bands(block: nn.Module) -> bool:
    return margin_of(block) is not None and getattr(block, "scale", None) == 1


def _into(blocks: Sequence[Any], x: Tensor, residual: Tensor, out: Tensor) -> None:
    """`out = residual + blocks(x)`, for local blocks."""
    *first, last = blocks
    if type(last) is FastConv and last.dense and last.dense.shape[0] == out.shape[1] and x.stride(1) == 1:
        x, blocks = _chain(first, x), [last]
        if x.shape == (len(out), last.dense.shape[1], *out.shape[2:]) and x.dtype == out.dtype:
            last.dense([x], residual, out)
            return
    _chain(blocks, x, residual, out)


def _chain(blocks: Sequence[Any], x: Tensor, residual: Tensor | None = None, out: Tensor | None = None) -> Tensor:
    """The blocks in a row, with the local ones at the start in bands. `residual` and `out` need all to be local."""
    local = list(takewhile(_keeps_bands, blocks))
    if len(local) == 1 and type(local[0]) is FastConv and out is None:
        local = []  # it makes no map but its output
    if local:
        widest = max(block.out_channels for block in local) * x.shape[2] * x.shape[3]
        margin = sum(margin_of(block) or 0 for block in local)
        x = in_bands(lambda band: in_turn(local, band), [x], widest, margin, residual=residual, out=out)
    return in_turn(blocks[len(local) :], x)


def in_turn(blocks: Sequence[nn.Module], x: Tensor) -> Tensor:
    for block in blocks:
        x = block(x)
    return x
