"""The weighted sum of losses that a recipe's `train.losses` describes."""

import inspect
from collections.abc import Mapping
from contextlib import nullcontext
from typing import Any, NamedTuple, get_type_hints

import torch
from pydantic import ConfigDict, NonNegativeFloat, TypeAdapter, ValidationError
from torch import Tensor, nn

from ..common.errors import LowlightError, unknown
from .base import LOSSES, Loss

_SHARED_OPTIONS = {"weight": NonNegativeFloat, "node": str | None, "loss": str}
_STRICT = ConfigDict(strict=True, allow_inf_nan=False)


class _Term(NamedTuple):
    name: str
    loss: Loss
    weight: float
    node: str | None


class Objective(nn.Module):
    """`terms` maps each loss's name to its weight, or to its options.

    Besides its own options, every term takes `weight` (0 leaves it out), `node` (judge that node of the recipe in
    place of the output) and `loss` (which loss it is, so that one can appear twice under other names).

    >>> objective = Objective({"l1": 1, "exposure": {"weight": 10, "level": 0.5}})
    >>> total, parts = objective(torch.zeros(1, 3, 8, 8), torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8))
    >>> total.item(), parts["exposure"].item()
    (3.5, 0.25)
    """

    def __init__(self, terms: Mapping[str, float | Mapping[str, Any]]) -> None:
        super().__init__()
        self.terms = [term for name, options in terms.items() if (term := _build(name, options))]
        if not self.terms:
            raise LowlightError("train.losses needs at least one loss with a weight above 0")
        self.losses = nn.ModuleList(term.loss for term in self.terms)
        self.nodes = tuple(dict.fromkeys(term.node for term in self.terms if term.node))
        self.needs_reference = any(term.loss.against == "reference" for term in self.terms)

    def forward(
        self, output: Tensor, low: Tensor, high: Tensor | None, nodes: Mapping[str, Tensor] | None = None
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The total, and each term before weighting, detached."""
        dtype = torch.promote_types(output.dtype, torch.float32)
        images = {None: output.to(dtype)} | {name: (nodes or {})[name].to(dtype) for name in self.nodes}
        weighted, parts = [], {}
        for name, loss, weight, node in self.terms:
            target = high if loss.against == "reference" else low
            if target is None:
                raise LowlightError(f"loss {name!r} needs references, and this data has none")
            if loss.against == "reference" and images[node].shape != target.shape:
                raise LowlightError(
                    f"loss {name!r}: {node or 'the output'} is {list(images[node].shape)}, "
                    f"but the reference is {list(target.shape)}"
                )
            with nullcontext() if loss.mixed_precision else torch.autocast(output.device.type, enabled=False):
                value = loss(images[node], target.to(dtype))
            weighted.append(weight * value)
            parts[name] = value.detach()
        return sum(weighted[1:], weighted[0]), parts


def _build(name: str, entry: float | Mapping[str, Any]) -> _Term | None:
    options = dict(entry) if isinstance(entry, Mapping) else {"weight": entry}
    kind = str(options.get("loss", name))
    if kind not in LOSSES:
        raise LowlightError(f"train.losses: {unknown('loss', kind, LOSSES)}")
    loss = LOSSES[kind]
    try:
        _check_options(loss, options)
        weight, node = options.pop("weight", 1.0), options.pop("node", None)
        options.pop("loss", None)
        return _Term(name, loss(**options), weight, node) if weight else None
    except LowlightError as error:
        raise LowlightError(f"train.losses.{name}: {error}") from error


def _check_options(loss: type[Loss], options: Mapping[str, Any]) -> None:
    own = {} if loss.__init__ is nn.Module.__init__ else inspect.signature(loss).parameters
    hints = get_type_hints(loss.__init__, include_extras=True) if own else {}
    types = {name: hints.get(name, Any) for name in own} | _SHARED_OPTIONS
    for name, value in options.items():
        if name not in types:
            raise LowlightError(unknown("option", name, types))
        try:
            TypeAdapter(types[name], config=_STRICT).validate_python(value)
        except ValidationError as error:
            reasons = " or ".join(dict.fromkeys(problem["msg"].removeprefix("Input ") for problem in error.errors()))
            raise LowlightError(f"{name} {reasons}, not {value!r}") from error
    for name, parameter in own.items():
        if parameter.default is parameter.empty and name not in options:
            raise LowlightError(f"option {name!r} is required")
