"""Scoring of models, baselines and other tools' outputs under one protocol."""

from .scoring import Evaluation, evaluate

__all__ = ["Evaluation", "evaluate"]
