"""Training losses, named and weighted in recipes."""

from . import perceptual, pixel, priors, structure  # noqa: F401  (importing them registers their losses)
from .base import LOSSES, Loss, register_loss
from .objective import Objective

__all__ = ["LOSSES", "Loss", "Objective", "register_loss"]
