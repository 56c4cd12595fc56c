"""Sums weighted losses. Those that one kernel can compute together are one op."""

from contextlib import AbstractContextManager, nullcontext
from typing import Any, NamedTuple

import torch
from torch import Tensor

from ..common.torch_internals import runs_forward_of
from ..kernels import image_losses
from .base import LOSSES, FusableLoss, Loss


class Comparison(NamedTuple):
    """A term of an objective, with the tensors that it is given in one step."""

    name: str
    loss: Loss
    weight: float
    image: Tensor
    target: Tensor


def weighted_total(comparisons: list[Comparison]) -> tuple[Tensor, dict[str, Tensor]]:
    """The weighted sum of the terms, and each term by name before weighting, detached."""
    groups, others = _fusable_groups(comparisons)
    total, parts = None, {}
    for group in groups:
        with _without_autocast(group[0].image):
            subtotal, its_parts = _fused_sum(group)
        total = subtotal if total is None else total + subtotal
        parts.update(its_parts)
    for name, loss, weight, image, target in others:
        with nullcontext() if loss.mixed_precision else _without_autocast(image):
            value = loss(image, target)
        total = weight * value if total is None else total.add(value, alpha=weight)
        parts[name] = value.detach()
    assert total is not None
    return total, {each.name: parts[each.name] for each in comparisons}


def _without_autocast(like: Tensor) -> AbstractContextManager[object]:
    return nullcontext() if like.is_meta else torch.autocast(like.device.type, enabled=False)


def _fusable_groups(comparisons: list[Comparison]) -> tuple[list[list[Comparison]], list[Comparison]]:
    """Groups that have one image, one target and no loss twice; and the terms that the kernel does not take."""
    groups: list[list[Comparison]] = []
    fusable = [each for each in comparisons if _is_fusable(each)]
    # `colour` reads no target, so it comes last and joins any group that judges its image.
    for each in sorted(fusable, key=lambda each: _term(each) == "colour"):
        for group in groups:
            has_same_target = each.target is group[0].target or _term(each) == "colour"
            if each.image is group[0].image and has_same_target and _term(each) not in map(_term, group):
                group.append(each)
                break
        else:
            groups.append([each])
    return groups, [each for each in comparisons if not _is_fusable(each)]


def _fused_sum(group: list[Comparison]) -> tuple[Tensor, dict[str, Tensor]]:
    """The weighted sum of a group, and each of its terms by name."""
    by_term: dict[str, Any] = {_term(each): each for each in group}
    options = {"stability": by_term["gradient_structure"].loss.stability} if "gradient_structure" in by_term else {}
    weights = {term: each.weight for term, each in by_term.items()}
    total, values = image_losses(group[0].image, group[0].target, weights, **options)
    return total, {each.name: values[term] for term, each in by_term.items()}


def _term(comparison: Comparison) -> str:
    assert isinstance(comparison.loss, FusableLoss)
    return comparison.loss.term


def _is_fusable(comparison: Comparison) -> bool:
    loss, image, target = comparison.loss, comparison.image, comparison.target
    if not (isinstance(loss, FusableLoss) and loss.is_fusable and runs_forward_of(loss, LOSSES[loss.term])):
        return False
    is_rgb = image.ndim == 4 and image.shape[1] == 3 and image.numel() > 0
    return is_rgb and image.shape == target.shape and not target.requires_grad
