"""The folding protocol: a module with a `folded()` method returns its equivalent for inference."""

from copy import deepcopy

import torch
from torch import nn


def reparameterize(model: nn.Module) -> nn.Module:
    """A copy of `model` in evaluation mode, with every foldable block folded. `model` is left as it is."""
    with torch.inference_mode(False), torch.no_grad():
        return _fold(deepcopy(model)).eval()


def _fold(module: nn.Module) -> nn.Module:
    for name, child in module.named_children():
        setattr(module, name, _fold(child))
    folded = getattr(module, "folded", None)
    return folded() if callable(folded) else module
