"""For inference: a skip connection before a dense convolution, or a factor after it, goes into its kernel."""

from collections import Counter
from collections.abc import Collection, Sequence
from functools import partial
from typing import Any

from torch import Tensor

from ..blocks.graph import Blocks, Step
from .convolution import FastConv
from .native import is_cpu_inference
from .rewrites.multiply import FastMultiply
from .rewrites.resampling import FastSkip
from .stages import LocalStep
from .table import is_pure


def fuse_pairs(
    steps: Sequence[Step], blocks: Blocks, kept: Collection[str], functions: dict[str, Any], local: dict[str, LocalStep]
) -> list[Step]:
    """`steps` with one in the place of each such pair. Its entries in `functions` and `local` are updated."""
    readers = Counter([*kept, *(source for step in steps for source in step.sources)])
    fused = {step.name: step for step in steps}
    waiting: dict[str, Step] = {}  # steps that may be put off until their only reader
    for step in steps:
        if not is_pure(blocks[step.name]):
            waiting.clear()  # it might change their inputs in place
        first = waiting.get(step.sources[0]) if step.name in local else None
        if first and (function := _PAIRS.get((type(blocks[first.name]), type(blocks[step.name])))):
            functions[step.name] = partial(function, blocks[first.name], blocks[step.name])
            fused[step.name] = step._replace(sources=(*fused.pop(first.name).sources, *step.sources[1:]))
            one, other = local.pop(first.name), local[step.name]
            local[step.name] = LocalStep(one.margin + other.margin, False, False, (one.scale or 0) * (other.scale or 0))
        elif readers[step.name] == 1 and step.name in local:
            waiting[step.name] = step
    return list(fused.values())


def _scaled(conv: FastConv, multiply: FastMultiply, x: Tensor, factor: Tensor) -> Tensor:
    dense = is_cpu_inference(x, factor) and conv.dense_for(x, x.shape[1])
    if dense and factor.shape == (len(x), dense.shape[0], 1, 1):
        return dense([x], factor=factor)
    return multiply.forward(conv(x), factor)


def _of_skip(skip: FastSkip, conv: FastConv, fine: Tensor, coarse: Tensor) -> Tensor:
    dense = is_cpu_inference(fine, coarse) and conv.dense_for(fine, fine.shape[1])
    batch, channels, height, width = coarse.shape
    is_half = skip.factor == 2 and fine.shape == (batch, channels, 2 * height, 2 * width)
    if dense and is_half and dense.takes_winograd(fine):
        return dense([fine], coarse=coarse)
    return conv(skip.forward(fine, coarse))


_PAIRS: dict[tuple[type, type], Any] = {(FastConv, FastMultiply): _scaled, (FastSkip, FastConv): _of_skip}
