"""Stages whose losses reach only frozen weights. An override or an extending recipe can make an inherited stage so."""

from contextlib import nullcontext

import torch
from torch import nn

from ..common.errors import LowlightError, blamed
from ..losses.objective import nodes_read
from ..models import Network, Recipe


def drop_idle_stages(recipe: Recipe, module: nn.Module | None) -> list[str]:
    """Take them out of `recipe`, and return a note for each. `module` is its model, if that is already built."""
    config = recipe.train
    settings = config.stage_settings()
    if not any(stage.freeze for stage in settings):
        return []
    if module is None:
        with torch.device("meta"):
            module = Network(recipe)
    if not isinstance(module, Network):
        return []
    idle = []
    for number, stage in enumerate(settings, 1):
        with blamed(f"stage {number}") if config.stages else nullcontext():
            reached = _weights_behind(module, nodes_read(stage.losses, module.output))
            if reached <= _weights_behind(module, stage.freeze):
                idle.append(number)
    if len(idle) == len(settings):
        raise LowlightError("this model has no weights to train: train.freeze holds all that its losses reach")
    if config.stages and idle:
        if config.steps == sum(stage.steps for stage in settings):  # any other total is the user's own
            config.steps -= sum(settings[number - 1].steps for number in idle)
        config.stages = [stage for number, stage in enumerate(config.stages, 1) if number not in idle]
    return [f"the recipe's stage {number} is left out, since its losses reach only frozen weights" for number in idle]


def _weights_behind(network: Network, nodes: list[str]) -> set[nn.Parameter]:
    return {weight for block in network.upstream(nodes) for weight in block.parameters()}
