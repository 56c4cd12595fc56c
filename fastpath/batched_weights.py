"""For training: sums the kernels of all foldable convolutions, and casts all weights for autocast, in a few ops.

Done one convolution at a time, that is half of the ops in a step of EAANet, and on a GPU each op is a launch. The same
ops also place the kernels of neighbouring convolutions in one dense kernel, where a block asks for that.
"""

from collections.abc import Iterable, Sequence
from functools import cache, partial
from itertools import chain
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ..common.torch_internals import children, in_dispatch_mode
from .convolution import FastConv, autocast_dtype
from .table import stand_in

ALIGNMENT = 8  # elements, since cuDNN's fastest kernels want 16 bytes


class Placement(NamedTuple):
    """Which channels of a merged convolution a convolution's outputs and inputs are."""

    outputs: Sequence[int]  # a range or a tuple, so that it can be hashed
    inputs: Sequence[int]


class _Term(NamedTuple):
    shape: torch.Size
    placement: Placement | None


class _View(NamedTuple):
    """Where a tensor lies in a flat one."""

    size: Sequence[int]
    stride: Sequence[int]
    storage_offset: int


class _Plan(NamedTuple):
    channels_last: bool
    trained: int  # the sums that need a gradient, which come first
    terms: list[list[_View]]  # in the concatenated terms
    sums: list[_View]  # in the aligned sums
    sources: Tensor  # (most terms in one place, aligned sums): the element of the terms to add, or else a zero
    targets: Tensor  # for each element of the trained sums' terms, its place in the concatenated sums
    zero: Tensor  # which ends the terms


def prepare_weights(blocks: Iterable[nn.Module], x: Tensor) -> list[FastConv]:
    """Give the convolutions in these stand-ins their weights for a call on `x`, and return them.

    On a GPU, and where a dispatch mode counts a GPU's ops, a stand-in with a method `merge_convs` first has it called.
    """
    blocks = list(blocks)
    if x.is_cuda or in_dispatch_mode():
        for module in [module for block in blocks for module in block.modules()]:
            if "_is_pure" in vars(module) and hasattr(type(module), "merge_convs"):
                module.merge_convs()  # type: ignore[operator]
    convs = [module for block in blocks for module in block.modules() if type(module) is FastConv]
    convs = [conv for conv in convs if "is_replaced" not in vars(conv)]
    dtype = autocast_dtype(x)
    needy = [conv for conv in convs if dtype or len(conv.terms) > 1 or "placements" in vars(conv)]
    if batched := [conv for conv in needy if _fits(conv, x)]:
        for conv, prepared in zip(batched, _weights_of(batched, dtype or torch.float32), strict=True):
            vars(conv)["prepared"] = prepared
    return convs


def can_merge(*convs: nn.Module) -> bool:
    """Whether `add_merged_conv` takes these: their float32 weights and biases say all that they do, with stride 1."""
    if any(type(conv) is not FastConv or conv.stride != (1, 1) or not conv.terms for conv in convs):
        return False
    first, *_ = known = [conv for conv in convs if type(conv) is FastConv]
    tensors = [tensor for conv in known for term in conv.terms for tensor in (term.weight, term.bias)]
    alike = all((conv.activation, conv.slope) == (first.activation, first.slope) for conv in known)
    return alike and all(type(tensor) is nn.Parameter and tensor.dtype == torch.float32 for tensor in tensors)


def add_merged_conv(block: nn.Module, name: str, *placed: tuple[Any, Placement]) -> None:
    """Give a stand-in one dense convolution that does what these do, each on its own channels, and is otherwise 0."""
    terms = [term for conv, _ in placed for term in conv.terms]
    placements = [placement for conv, placement in placed for _ in conv.terms]
    padding = max(term.padding[0] for term in terms), max(term.padding[1] for term in terms)
    merged = stand_in(FastConv, terms[0], terms=terms, placements=placements, groups=1, padding=padding)
    vars(merged)["dense"] = None  # that layer would add the terms up without placing them
    vars(merged).update(activation=placed[0][0].activation, slope=placed[0][0].slope)
    vars(merged)["merged"] = partial(_own_weights, terms, placements)
    vars(block)[name] = children(block)[name] = merged
    for conv, _ in placed:
        leave_unprepared(conv)


def leave_unprepared(conv: nn.Module) -> None:
    """For a convolution that is not going to be called. Its prepared weights would each need a gradient of zeros."""
    vars(conv)["is_replaced"] = True


def _own_weights(terms: Sequence[Any], placements: Sequence[Placement]) -> tuple[Tensor, ...]:
    sums = [[term.weight for term in terms], [term.bias for term in terms]]
    return tuple(_summed(sums, [placements] * 2, torch.float32))


def _terms_of(conv: FastConv) -> list[list[Any]]:
    """The terms of its weight, and those of its bias if it has one."""
    pairs = [(term.weight, term.bias) for term in conv.terms] or [conv.own]
    weights, biases = map(list, zip(*pairs, strict=True))
    return [weights] if biases[0] is None else [weights, biases]


def _fits(conv: FastConv, x: Tensor) -> bool:
    return all(
        type(tensor) in (Tensor, nn.Parameter) and tensor.dtype == torch.float32 and tensor.device == x.device
        for tensor in chain(*_terms_of(conv))
    )


def _weights_of(convs: Sequence[FastConv], dtype: torch.dtype) -> list[tuple[Tensor, Tensor | None]]:
    terms = [_terms_of(conv) for conv in convs]
    placements = [vars(conv).get("placements") for conv, own in zip(convs, terms, strict=True) for _ in own]
    results = iter(_summed(list(chain(*terms)), placements, dtype))
    return [(next(results), next(results) if len(own) == 2 else None) for own in terms]


def _summed(sums: list[list[Tensor]], placements: Sequence[Any], dtype: torch.dtype) -> list[Tensor]:
    is_frozen = [not any(term.requires_grad for term in terms) for terms in sums]
    order = sorted(range(len(sums)), key=is_frozen.__getitem__)
    layout = tuple(
        tuple(_Term(term.shape, placements[index] and placements[index][n]) for n, term in enumerate(sums[index]))
        for index in order
    )
    channels_last = not all(terms[0].is_contiguous() for terms in sums)
    plan = _plan(layout, is_frozen.count(False), channels_last, sums[0][0].device)
    results = dict(zip(order, _Sums.apply(plan, dtype, *chain(*(sums[index] for index in order))), strict=True))
    return [results[index] for index in range(len(sums))]


def _flat(tensor: Tensor, channels_last: bool) -> Tensor:
    return (tensor.permute(0, 2, 3, 1) if channels_last and tensor.ndim == 4 else tensor).reshape(-1)


def _view(shape: Sequence[int], channels_last: bool, offset: int) -> _View:
    if len(shape) == 1:
        return _View(shape, (1,), offset)
    _, inputs, height, width = shape
    inner = (1, width * inputs, inputs) if channels_last else (height * width, width, 1)
    return _View(shape, (inputs * height * width, *inner), offset)


def _shape_of_sum(terms: Sequence[_Term]) -> torch.Size:
    sides = [max(sizes) for sizes in zip(*(term.shape for term in terms), strict=True)]
    if placements := [term.placement for term in terms if term.placement]:
        sides[:2] = [1 + max(chain(*channels)) for channels in zip(*placements, strict=True)][: len(sides)]
    return torch.Size(sides)


def _share_of(whole: Tensor, term: _Term) -> Tensor:
    """The elements of a sum that a term is added to, in the term's shape. Kernels are centred on each other."""
    for axis in range(2, whole.ndim):
        whole = whole.narrow(axis, (whole.shape[axis] - term.shape[axis]) // 2, term.shape[axis])
    if term.placement is None:
        return whole
    outputs, inputs = (torch.tensor(channels, device="cpu") for channels in term.placement)
    if whole.ndim == 1:
        return whole[outputs]
    of_groups = inputs.view(-1, term.shape[1])
    return whole[outputs[:, None], of_groups.repeat_interleave(len(outputs) // len(of_groups), 0)]


@cache  # never emptied, since a CUDA graph goes on reading the plan that it captured
def _plan(layout: tuple[tuple[_Term, ...], ...], trained: int, channels_last: bool, device: torch.device) -> _Plan:
    """Worked out by numbering the elements of the sums, and seeing which numbers each term covers."""
    shapes = list(map(_shape_of_sum, layout))
    sizes = [shape.numel() + -shape.numel() % ALIGNMENT for shape in shapes]
    zero = sum(term.shape.numel() for term in chain(*layout))
    sources = torch.full((max(map(len, layout)), sum(sizes)), zero, device="cpu")
    depths = torch.zeros_like(sources[0])
    terms: list[list[_View]] = []
    sums: list[_View] = []
    targets = [depths[:0]]
    term_offset = sum_offset = aligned_offset = 0
    for group, shape, size in zip(layout, shapes, sizes, strict=True):
        numbers = torch.arange(shape.numel(), device="cpu").as_strided(*_view(shape, channels_last, 0))
        terms.append([])
        for term in group:
            covered = _flat(_share_of(numbers, term), channels_last)
            places = covered + aligned_offset
            sources[depths[places], places] = torch.arange(term_offset, term_offset + len(places), device="cpu")
            depths[places] += 1
            terms[-1].append(_view(term.shape, channels_last, term_offset))
            term_offset += len(places)
            if len(sums) < trained:
                targets.append(covered + sum_offset)
        sums.append(_view(shape, channels_last, aligned_offset))
        sum_offset, aligned_offset = sum_offset + shape.numel(), aligned_offset + size
    tables = sources[: int(depths.max())], torch.cat(targets), torch.zeros(1, dtype=torch.float32, device="cpu")
    return _Plan(channels_last, trained, terms, sums, *(table.to(device) for table in tables))


class _Sums(torch.autograd.Function):
    """Both passes gather, since a scatter on a GPU adds in no fixed order."""

    @staticmethod
    def forward(ctx: Any, plan: _Plan, dtype: torch.dtype, *terms: Tensor) -> tuple[Tensor, ...]:
        ctx.plan = plan
        ctx.set_materialize_grads(False)
        placed = torch.cat([*(_flat(term, plan.channels_last) for term in terms), plan.zero])[plan.sources]
        flat = (placed.sum(0) if len(placed) > 1 else placed).to(dtype)
        sums = tuple(flat.as_strided(*view) for view in plan.sums)
        ctx.mark_non_differentiable(*sums[plan.trained :])
        return sums

    @staticmethod
    def backward(ctx: Any, *all_grads: Tensor | None) -> tuple[Tensor | None, ...]:
        plan, grads = ctx.plan, all_grads[: ctx.plan.trained]
        found: list[Tensor | None] = [None, None]
        if (like := next((grad for grad in grads if grad is not None), None)) is not None:
            filled = [like.new_zeros(view.size) if g is None else g for g, view in zip(grads, plan.sums, strict=False)]
            flat = torch.cat([_flat(grad, plan.channels_last) for grad in filled]).float()[plan.targets]
            pairs = zip(grads, plan.terms, strict=False)
            found += [None if g is None else flat.as_strided(*view) for g, views in pairs for view in views]
        return *found, *[None] * (len(ctx.needs_input_grad) - len(found))
