"""Each kernel beside its reference, eager and compiled."""

import math
from collections.abc import Callable
from functools import partial
from typing import Any, NamedTuple

import torch
from torch import Tensor

from .. import kernels
from ..kernels.backends import candidates
from .cases import Case, Run, Work, compiled, warmed, within

MODES = ("forward", "backward")
STEPS = 10


class Op(NamedTuple):
    folder: str
    call: Callable[..., Any]
    inputs: tuple[int | None, ...]  # the channels of each; None is the shape's
    differentiated: int  # how many of the inputs, from the first, get a gradient
    gives_map: bool


def _stopping_loop(x: Tensor, alpha: Tensor, beta: Tensor) -> Tensor:
    """The threshold is never met, so every contender takes all the steps and pays for the rule as well."""
    weight = torch.full((x.shape[1],), 0.1 / x.shape[1], device=x.device)
    stop = kernels.Stop(weight, torch.zeros(1, device=x.device), threshold=0.0)
    return kernels.norm_affine_trace(x, alpha, beta, STEPS, stop=stop).output


OPS = {
    "curve": Op("curve", kernels.iterative_curve, (3, None), 2, True),
    "norm_affine": Op("norm_affine", kernels.norm_affine, (None,) * 3, 3, True),
    "loop": Op("norm_affine", partial(kernels.norm_affine_loop, steps=STEPS), (None,) * 3, 3, True),
    "loop_stop": Op("norm_affine", _stopping_loop, (None,) * 3, 3, True),
    "plane_statistics": Op("plane_statistics", kernels.plane_statistics, (None,), 1, False),
    "ssim": Op("ssim", kernels.ssim, (3, 3), 1, False),
}


def names() -> list[str]:
    return list(OPS)


def shapes(name: str, device: torch.device) -> dict[str, tuple[int, ...]]:
    channels = 3 if name == "ssim" else 24
    sizes = {"small": (1, 64, 64), "paper": (1, 400, 600), "odd": (3, 251, 333), "large": (1, 1080, 1920)}
    return {label: (batch, channels, height, width) for label, (batch, height, width) in sizes.items()}


def contenders(case: Case) -> list[str]:
    backends = candidates(OPS[case.name].folder, "auto", "cuda") if case.device.type == "cuda" else ()
    return ["lowlight", *backends, "eager", "compile"]


def _input_shapes(case: Case) -> list[tuple[int, ...]]:
    return [(case.shape[0], channels or case.shape[1], *case.shape[2:]) for channels in OPS[case.name].inputs]


def work(case: Case) -> Work:
    """Every input read and every output written once in each direction."""
    op, sizes = OPS[case.name], [math.prod(shape) for shape in _input_shapes(case)]
    elements = sum(sizes) + sizes[0] * op.gives_map
    if case.mode == "backward":
        elements += elements + sum(sizes[: op.differentiated])
    return Work(bytes=elements * (case.dtype or torch.float32).itemsize)


def prepare(case: Case, contender: str) -> list[Run]:
    op, generator = OPS[case.name], torch.Generator(case.device).manual_seed(0)
    layout = torch.channels_last if case.channels_last else torch.contiguous_format
    inputs = [
        torch.rand(shape, generator=generator, device=case.device).to(case.dtype or torch.float32, memory_format=layout)
        for shape in _input_shapes(case)
    ]
    call = compiled(op.call) if contender == "compile" else op.call
    wanted = [tensor.requires_grad_(case.mode == "backward") for tensor in inputs[: op.differentiated]]
    upstream: list[Tensor] = []

    def both_ways() -> Any:
        outputs = call(*inputs)
        outputs = outputs if isinstance(outputs, tuple) else (outputs,)
        if not upstream:
            upstream.extend(map(torch.rand_like, outputs))
        return torch.autograd.grad(outputs, wanted, upstream)

    backend = {"lowlight": "auto", "eager": "reference", "compile": "reference"}.get(contender, contender)
    run = within(
        partial(kernels.use_backend, backend), both_ways if case.mode == "backward" else partial(call, *inputs)
    )
    return [warmed(run)]
