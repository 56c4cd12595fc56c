"""Enhancing photos, folders and video with a trained model, and exporting the model."""

from importlib import import_module
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from .enhancer import Enhancer, enhance
    from .stream import Stream

__all__ = ["Enhancer", "Stream", "enhance"]

# Resolved on first use, so that a job is planned, and bad input refused, without waiting for torch.
_HOMES = {"Enhancer": "enhancer", "Stream": "stream", "enhance": "enhancer"}


def __getattr__(name: str) -> Any:
    if name not in _HOMES:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(import_module(f".{_HOMES[name]}", __name__), name)
