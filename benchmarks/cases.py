"""What a benchmark is made of."""

from collections.abc import Callable
from contextlib import AbstractContextManager
from dataclasses import dataclass
from typing import Any, NamedTuple

import torch

from ..common.torch_internals import set_recompile_limit

OURS = ("lowlight", "triton", "cuda")
RIVALS = ("eager", "compile", "onnxruntime", "openvino")
OPENVINO_DEFAULT = "openvino_default"  # OpenVINO at the precision that it picks, where that is not float32
LAYOUTS = (torch.channels_last, torch.contiguous_format)

Run = Callable[[], Any]


@dataclass(frozen=True)
class Case:
    suite: str
    name: str
    mode: str
    shape: tuple[int, ...]
    device: torch.device
    dtype: torch.dtype | None = None  # None is the suite's default
    channels_last: bool = False


def dtype_name(dtype: torch.dtype | None) -> str:
    return str(dtype or torch.float32).removeprefix("torch.")


class Work(NamedTuple):
    """The least that a case must do, from which its floors follow."""

    bytes: int = 0
    macs: int = 0


def within(context: Callable[[], AbstractContextManager[Any]], run: Run) -> Run:
    def wrapped() -> Any:
        with context():
            return run()

    return wrapped


def compiled(function: Callable[..., Any], **settings: Any) -> Callable[..., Any]:
    """One whole graph for one shape. Anything less raises, rather than being timed as if it were compiled."""
    set_recompile_limit(1024)
    return torch.compile(function, fullgraph=True, dynamic=False, **settings)


def warmed(run: Run) -> Run:
    """Take a compiler's first call now, so that its own memory is not charged to the case."""
    run()
    return run
