"""Data sets on disk: finding, pairing, splitting and checking them."""

from .layouts import Sample, find_samples
from .scenes import split_by_scene

__all__ = ["Sample", "find_samples", "split_by_scene"]
