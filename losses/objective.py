"""The weighted sum of losses that a recipe's `train.losses` describes."""

from collections.abc import Mapping
from inspect import Parameter, signature
from typing import Any, NamedTuple

import torch
from pydantic import NonNegativeFloat
from torch import Tensor, nn

from ..common.errors import LowlightError, blamed
from ..common.schema import checked_options, checked_value
from ..models.wiring import INPUT
from .base import LOSSES, Loss
from .fusion import Comparison, weighted_total
from .resizing import resized_like, without_padding

_SHARED_OPTIONS = {"weight": NonNegativeFloat, "loss": str} | dict.fromkeys(("node", "target", "through"), str | None)
_REFERENCE = "the reference"  # no node can have this name
Options = dict[str, Any]
Terms = Mapping[str, float | Mapping[str, Any]]


class _Term(NamedTuple):
    name: str
    loss: Loss
    weight: float
    node: str | None = None
    target: str | None = None
    through: str | None = None

    @property
    def needs_reference(self) -> bool:
        return self.loss.against == "reference" and self.target is None


class Objective(nn.Module):
    """`terms` maps each loss's name to its weight, or to its options.

    Besides its own options, every term takes `weight` (0 leaves it out), `loss` (which loss it is, so that one can
    appear twice under other names), `node` (judge that node in place of the output), `target` (against that node in
    place of the reference) and `through` (compare what the model makes of both at that node).

    >>> objective = Objective({"l1": 1, "exposure": {"weight": 10, "level": 0.5}})
    >>> total, parts = objective(torch.zeros(1, 3, 8, 8), torch.zeros(1, 3, 8, 8), torch.ones(1, 3, 8, 8))
    >>> total.item(), parts["exposure"].item()
    (3.5, 0.25)
    """

    def __init__(self, terms: Terms) -> None:
        super().__init__()
        self.terms = [_build(name, *options) for name, options in _checked_terms(terms).items()]
        self.losses = nn.ModuleList(term.loss for term in self.terms)
        names = (name for term in self.terms for name in (term.node, term.target))
        self.nodes = tuple(dict.fromkeys(name for name in names if name not in (None, INPUT)))
        self.through = tuple(dict.fromkeys(term.through for term in self.terms if term.through))
        self.needs_reference = any(term.needs_reference for term in self.terms)

    def forward(
        self,
        output: Tensor,
        low: Tensor,
        high: Tensor | None,
        nodes: Mapping[str, Tensor] | None = None,
        model: Any = None,
    ) -> tuple[Tensor, dict[str, Tensor]]:
        """The total, and each term before weighting, detached.

        `nodes` is what `model.trace(low, self.nodes)` gives. With `model` they lose their padding; `through` needs it.
        """
        dtype = torch.promote_types(output.dtype, torch.float32)
        values = {name: without_padding((nodes or {})[name], model, name, low) for name in self.nodes}
        images = {name: value.to(dtype) for name, value in ({None: output, INPUT: low} | values).items()}
        if high is not None:
            images[_REFERENCE] = high.to(dtype)
        features: dict[str | None, Mapping[str, Tensor]] = {}

        def seen_by(term: _Term, name: str | None) -> Tensor:
            if term.through is None:
                return images[name]
            if model is None:
                raise LowlightError(f"loss {term.name!r} goes through a node, so the objective must be given the model")
            if name not in features:
                features[name] = model.features(images[name], self.through)
            return without_padding(features[name][term.through], model, term.through, images[name]).to(dtype)

        comparisons = []
        for term in self.terms:
            if term.needs_reference and high is None:
                raise LowlightError(f"loss {term.name!r} needs references, and this data has none")
            against = term.target or (_REFERENCE if term.needs_reference else INPUT)
            comparisons.append(_comparison(term, seen_by(term, term.node), seen_by(term, against)))
        return weighted_total(comparisons)

    def learnt_parameters(self) -> dict[str, Tensor]:
        """The terms' trainable parameters, as `term.name`."""
        named = (item for term in self.terms for item in term.loss.named_parameters(term.name))
        return {name: weight for name, weight in named if weight.requires_grad}

    def learnt_state(self) -> dict[str, Tensor]:
        """Those, and the terms' buffers."""
        buffers = {name: buffer for term in self.terms for name, buffer in term.loss.named_buffers(term.name)}
        return {name: weight.detach() for name, weight in self.learnt_parameters().items()} | buffers

    def continue_from(self, earlier: "Objective") -> None:
        """Take over the parameters that terms of the same name have learnt."""
        before = earlier.learnt_parameters()
        for name, weight in self.learnt_parameters().items():
            if name in before and before[name].shape == weight.shape:
                weight.detach().copy_(before[name])


def check_terms(terms: Terms) -> None:
    """Refuse what `Objective` would refuse for its names and options, without loading any weights."""
    _checked_terms(terms)


def loss_types(terms: Terms) -> list[type[Loss]]:
    return [LOSSES[shared["loss"]] for shared, _ in _checked_terms(terms).values()]


def nodes_read(terms: Terms, output: str) -> list[str]:
    """The nodes that gradients can enter a model by, found without loading any weights."""
    options = [shared for shared, _ in _checked_terms(terms).values()]
    names = [name for term in options for name in (term.get("node") or output, term.get("target"), term.get("through"))]
    return [name for name in names if name not in (None, INPUT)]


def _comparison(term: _Term, image: Tensor, target: Tensor) -> Comparison:
    loss = term.loss
    if (term.node or term.target) and not loss.full_size_target:
        target = resized_like(target, image)
    if loss.against == "reference" and image.shape != target.shape:
        raise LowlightError(
            f"loss {term.name!r}: {term.node or 'the output'} is {list(image.shape)}, "
            f"but {term.target or 'the reference'} is {list(target.shape)}"
        )
    return Comparison(term.name, loss, term.weight, image, target)


def _checked_terms(terms: Terms) -> dict[str, tuple[Options, Options]]:
    checked = {}
    for name, entry in terms.items():
        given = dict(entry) if isinstance(entry, Mapping) else {"weight": entry}
        with blamed(f"train.losses.{name}"):
            checked[name] = _checked_options({"loss": name, "weight": 1.0} | given)
    if used := {name: options for name, options in checked.items() if options[0]["weight"]}:
        return used
    raise LowlightError("train.losses needs at least one loss with a weight above 0")


def _checked_options(options: Options) -> tuple[Options, Options]:
    """Those that every term takes, and the loss's own. A loss with its own `target` or `through` keeps it."""
    loss = LOSSES.find(str(options["loss"]))
    own: Mapping[str, Parameter] = (
        {} if loss.__init__ is nn.Module.__init__ else signature(loss, eval_str=True).parameters
    )
    keys = [key for key in _SHARED_OPTIONS if key in options and (key not in own or key in ("loss", "weight"))]
    shared = {key: checked_value(key, options.pop(key), _SHARED_OPTIONS[key]) for key in keys}
    # `train.losses.distillation=0` replaces the term's options, and must not be asked for a teacher.
    return shared, checked_options(options, own, _SHARED_OPTIONS) if options or shared["weight"] else {}


def _build(name: str, shared: Options, own: Options) -> _Term:
    with blamed(f"train.losses.{name}"):
        loss = LOSSES[shared["loss"]](**own)
    return _Term(name, loss, shared["weight"], shared.get("node"), shared.get("target"), shared.get("through"))
