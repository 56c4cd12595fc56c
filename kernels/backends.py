"""Which implementation of an op runs."""

import os
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib import import_module
from importlib.util import find_spec
from types import ModuleType

import torch
from torch import Tensor

from ..common.errors import LowlightError, unknown
from ..common.torch_internals import assume_constant_result, in_function_transform

BACKENDS = ("reference", "cpu", "triton", "cuda")
OPS = (
    "curve",
    "norm_affine",
    "plane_statistics",
    "ssim",
    "image_losses",
    "channel_gate",
    "tone",
    "retouch",
    "area_average",
    "scene_view",
    "guided_fit",
    "levels",
    "log_brightness",
)

# What a request may run on, best first. Past the end lies the reference.
_CANDIDATES = {
    ("auto", "cpu"): ("cpu",),
    ("auto", "cuda"): ("triton", "cuda"),
    ("cpu", "cpu"): ("cpu",),
    ("triton", "cpu"): ("triton",),
    ("triton", "cuda"): ("triton",),
    ("cuda", "cuda"): ("cuda", "triton"),
}


class _Request(threading.local):
    def __init__(self) -> None:
        self.backend = "auto"


_request = _Request()


@contextmanager
def use_backend(name: str) -> Iterator[None]:
    """Run this thread's ops on "reference", "cpu", "triton" or "cuda", or choose again with "auto".

    A backward pass runs on the backend of its forward pass, wherever it is called.
    """
    if name != "auto" and name not in BACKENDS:
        raise LowlightError(unknown("backend", name, ["auto", *BACKENDS]))
    if reason := why_unavailable(name):
        raise LowlightError(f"the {name} backend is not available: {reason}")
    previous, _request.backend = _request.backend, name
    try:
        yield
    finally:
        _request.backend = previous


def triton_is_interpreted() -> bool:
    return os.environ.get("TRITON_INTERPRET") == "1"


def why_unavailable(backend: str) -> str | None:
    """What keeps a backend from running here, or None if nothing does."""
    if backend in ("cpu", "cuda"):
        try:
            extension = import_module("._native", __package__)
        except ModuleNotFoundError:
            return "the extension was not built; install a C++17 compiler, then install lowlight again"
        except ImportError as error:
            return f"the extension does not load ({error}); install lowlight again"
        if backend == "cuda" and not extension.has_cuda:
            return "the extension was built without CUDA; put nvcc on the PATH, then install lowlight again"
    if backend == "triton":
        if find_spec("triton") is None:
            return "Triton is not installed; install it with: pip install '.[triton]'"
        if triton_is_interpreted():
            return None
    if backend in ("triton", "cuda") and not torch.cuda.is_available():
        return "PyTorch sees no GPU"
    if backend == "cuda" and (torch.version.hip or torch.cuda.get_device_capability() < (7, 5)):
        return "it needs an NVIDIA GPU of compute capability 7.5 or later"
    if backend == "cuda" and (cause := extension.cuda.why_unusable()):
        architecture = "".join(map(str, torch.cuda.get_device_capability()))
        return (
            f"this build does not run on this GPU ({cause}); install lowlight again with LOWLIGHT_CUDA={architecture}"
        )
    return _why_triton_cannot_compile() if backend == "triton" else None


@cache
def _why_triton_cannot_compile() -> str | None:
    """Triton comes with every CUDA build of PyTorch, so being installed does not show that it works."""
    if not torch.version.hip and torch.cuda.get_device_capability() < (8, 0):
        return "Triton needs a GPU of compute capability 8.0 or later"
    try:
        import_module("triton").runtime.driver.active.get_current_target()  # builds the driver's C module
    except Exception as error:  # a missing compiler, header and libcuda each raise another kind
        cause = " ".join(str(error).split())[:200]
        return f"Triton cannot start; it needs a C compiler and Python's headers ({type(error).__name__}: {cause})"
    return None


@cache
def candidates(op: str, request: str, device_type: str) -> tuple[str, ...]:
    """The fused backends that can serve a request for an op, best first."""
    return tuple(
        backend
        for backend in _CANDIDATES.get((request, device_type), ())
        if not why_unavailable(backend) and find_spec(f".{op}.{backend}", __package__)
    )


@assume_constant_result
def _is_fused(op: str, request: str, device_type: str) -> bool:
    if request == "reference" or torch.compiler.is_exporting() or torch.jit.is_tracing():
        return False
    if request != "auto" and device_type != "meta":
        needs_interpreter = (request, device_type) == ("triton", "cpu")
        if (request, device_type) not in _CANDIDATES or (needs_interpreter and not triton_is_interpreted()):
            raise LowlightError(f"the {request} backend cannot run on a tensor on {device_type}")
    # The registered ops have no rules for forward-mode derivatives or torch.func, and would drop tangents silently.
    if in_function_transform():
        return False
    return bool(candidates(op, request, device_type))


def fused_request(op: str, x: Tensor) -> str | None:
    """The request to hand to a registered op, or None if this call belongs to the reference."""
    request = _request.backend
    fused = _is_fused(op, request, x.device.type) and x.dtype != torch.float64 and x.numel() > 0
    return request if fused else None


def wants_cpu_kernels() -> bool:
    """Whether the extension may serve this thread's CPU tensors. It is asked before every layer, so it is quick."""
    request = _request.backend
    return request in ("auto", "cpu") and _is_fused("curve", request, "cpu")


@cache
def _module(op: str, backend: str) -> ModuleType:
    return import_module(f".{op}.{backend}", __package__)


def implementation(op: str, request: str, x: Tensor) -> ModuleType:
    """The backend module for a request. A backward pass asks with its forward's arguments, so it gets the same one."""
    return _module(op, candidates(op, request, x.device.type)[0])
