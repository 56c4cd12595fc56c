"""A model's recipe as a diagram."""

from .drawing import draw_diagram

__all__ = ["draw_diagram"]
