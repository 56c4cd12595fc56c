"""Calls into csrc/cpu/layers. The caller has checked every shape."""

from typing import Any

import torch
from torch import Tensor

from ..native import extension, view

# glibc hands a freed block back to the system unless it has freed a larger one before (up to 32 MiB). After this it
# keeps the memory of one band for the next.
torch.empty(31 << 20, dtype=torch.uint8, device="cpu")


def _packed(value: Any) -> Any:
    if isinstance(value, Tensor):
        return view(value if value.ndim == 4 else value.view(1, -1, 1, 1))
    return [_packed(item) for item in value] if isinstance(value, list | tuple) else value


def run(kernel: str, *arguments: Any) -> None:
    getattr(extension.cpu, kernel)(torch.get_num_threads(), *map(_packed, arguments))
