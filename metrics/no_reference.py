"""Scores of an image alone, computed by pyiqa. Its licence is non-commercial, so it is never installed by default."""

import sys
from collections.abc import Callable
from contextlib import redirect_stdout

import torch
from torch import Tensor

from ..common.errors import LowlightError, require, unknown

NO_REFERENCE = ("niqe", "brisque", "pi")


def no_reference_metric(name: str, device: torch.device) -> Callable[[Tensor], Tensor]:
    """A function from (N, 3, H, W) in [0, 1] to (N,). Lower is better."""
    if name not in NO_REFERENCE:
        raise LowlightError(unknown("no-reference metric", name, NO_REFERENCE))
    pyiqa = require("pyiqa", "iqa")
    try:
        with redirect_stdout(sys.stderr):  # it announces downloads where `eval --json` writes
            metric = pyiqa.create_metric(name, device=device)
    except OSError as error:
        raise LowlightError(f"pyiqa cannot get its model file for {name}: {error}") from error

    def score(images: Tensor) -> Tensor:
        undefined = f"{name} is undefined for an image that is too small or too flat"
        try:
            scores = metric(images).flatten()
        except torch.OutOfMemoryError:
            raise
        except (AssertionError, RuntimeError) as error:
            raise LowlightError(f"{undefined} (pyiqa: {error})") from error
        if not scores.isfinite().all():
            raise LowlightError(undefined)
        return scores

    return score
