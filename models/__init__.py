"""Recipes, the networks built from them, and checkpoints."""

from .checkpoint import load_checkpoint, save_checkpoint
from .network import Network
from .recipe import load_recipe
from .schema import Recipe
from .zoo import create_model, find_recipe

__all__ = ["Network", "Recipe", "create_model", "find_recipe", "load_checkpoint", "load_recipe", "save_checkpoint"]
