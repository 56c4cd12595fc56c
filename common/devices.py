"""Which device a job runs on, and how it is set up."""

import os
from collections.abc import Iterator
from contextlib import contextmanager

import torch

from .errors import LowlightError


def choose_device(name: str | torch.device | None = None) -> torch.device:
    """The named device; by default this process's GPU (under torchrun, its local rank's), or else the CPU."""
    gpus = torch.cuda.device_count() if torch.cuda.is_available() else 0
    try:
        device = torch.device(name or ("cuda" if gpus else "cpu"))
    except RuntimeError as error:
        raise LowlightError(f"unknown device {name!r}; use cpu, cuda or cuda:N") from error
    if device.type != "cuda":
        return device
    if (device.index or 0) >= gpus:
        raise LowlightError(f"device {name} is not available: PyTorch sees {gpus} GPUs")
    return device if device.index is not None else torch.device("cuda", int(os.environ.get("LOCAL_RANK", 0)) % gpus)


@contextmanager
def tuned_convolutions() -> Iterator[None]:
    """Let cuDNN time its algorithms for each shape. `cudnn.flags` would also reset every flag that it is not given."""
    previous, torch.backends.cudnn.benchmark = torch.backends.cudnn.benchmark, True
    try:
        yield
    finally:
        torch.backends.cudnn.benchmark = previous
