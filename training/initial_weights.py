"""The model that a run begins with: fresh, fine-tuned from a checkpoint, or the user's own."""

from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..blocks.folding import copy_of, fold
from ..common.errors import LowlightError
from ..models import Network, Recipe
from ..models.checkpoint import load_weights, read_tensors, read_weights
from ..models.network import build_network
from .plain_model import Model, PlainModel, node_name


def from_recipe(recipe: Recipe, start: Path | None) -> tuple[Network, list[str]]:
    """Also what to tell the user of nodes that have weights in only one of the recipe and `start`."""
    torch.manual_seed(recipe.train.seed)
    model: Any = build_network(recipe)
    if start is None:
        _initialise(model, recipe.train.init_std)
        return model, []
    tensors, header = read_tensors(start)
    model = fold(model) if header.get("folded") else model
    own = model.state_dict()
    stored, wanted = ({_node_attribute(name) for name in names} for names in (tensors, own))
    if not stored & wanted:
        raise LowlightError(f"{start} has weights for none of this recipe's nodes")
    kept = {name: tensor for name, tensor in tensors.items() if _node_attribute(name) in wanted}
    widened = {name for name, tensor in kept.items() if name in own and _has_fewer_outputs(tensor, own[name])}
    kept |= {name: torch.cat([kept[name], own[name][len(kept[name]) :]]) for name in widened}
    load_weights(model, {name: tensor for name, tensor in own.items() if _node_attribute(name) not in stored} | kept)
    notes = []
    if fresh := wanted - stored:
        notes.append(f"{start} lacks these nodes, which start fresh: {_node_names(fresh)}")
    if wider := set(map(_node_attribute, widened)):
        notes.append(f"{start} has fewer output channels in these nodes; the rest start fresh: {_node_names(wider)}")
    if unused := stored - wanted:
        notes.append(f"{start} has weights for these nodes, which this recipe has no use for: {_node_names(unused)}")
    return model, notes


def from_module(module: nn.Module, recipe: Recipe, start: Path | None, init_std: float | None) -> Model:
    """A copy, so that the user's module changes only when the run has ended."""
    torch.manual_seed(recipe.train.seed)
    if any(map(nn.parameter.is_lazy, module.parameters())):
        raise LowlightError("the model has lazy layers without weights; call it once on an image first")
    copy = copy_of(module).float()  # train.precision decides what it computes in
    if start is None:
        _initialise(copy, init_std)
    else:
        load_weights(copy, read_weights(start))
    if not isinstance(copy, Network):
        return PlainModel(copy)
    copy.recipe = recipe
    return copy


def _has_fewer_outputs(stored: Tensor, own: Tensor) -> bool:
    return stored.ndim == own.ndim > 0 and len(stored) < len(own) and stored.shape[1:] == own.shape[1:]


def _node_attribute(tensor_name: str) -> str:
    return tensor_name.partition(".")[0]


def _node_names(attributes: set[str]) -> str:
    return ", ".join(sorted(map(node_name, attributes)))


def _initialise(model: nn.Module, deviation: float | None) -> None:
    if deviation is None:
        return
    for name, weight in model.named_parameters():
        if weight.ndim > 1:
            nn.init.normal_(weight, std=deviation)
        elif name.endswith("bias"):
            nn.init.zeros_(weight)
