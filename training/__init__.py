"""Training runs and ablations."""

from .trainer import train

__all__ = ["train"]
