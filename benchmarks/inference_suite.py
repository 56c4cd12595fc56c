"""`reparameterize(model)(x)` beside the same network in eager PyTorch, torch.compile, ONNX Runtime and OpenVINO."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from copy import deepcopy
from dataclasses import replace
from functools import lru_cache, partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..blocks import reparameterize
from ..blocks.statistics import MEASURED, Recorder, Source, statistics_from
from ..common.torch_internals import frozen_weights
from ..kernels import use_backend
from ..models import Network, create_model
from ..models.summary import summarize
from ..models.zoo import shipped_weights
from . import runtimes
from .cases import LAYOUTS, OPENVINO_DEFAULT, Case, Run, Work, compiled, warmed, within
from .plain import OnDemand, at_fixed_depth

MODES = ("forward",)


def names() -> list[str]:
    return list(dict.fromkeys(["msf_aca", "eaanet", "lumen", "zero_dce", *shipped_weights()]))


def shapes(name: str, device: torch.device) -> dict[str, tuple[int, ...]]:
    large = (2160, 3840) if device.type == "cuda" and name.startswith("lumen") else (1080, 1920)
    return {"small": (1, 3, 64, 64), "paper": (1, 3, 400, 600), "odd": (1, 3, 683, 1021), "large": (1, 3, *large)}


def contenders(case: Case) -> list[str]:
    return ["lowlight", "eager", "compile"]


def runtime_precisions(case: Case, rivals: Collection[str]) -> dict[str, torch.dtype]:
    """Of the runtimes among `rivals`, those that can compute in the case's precision, and OpenVINO's own choice."""
    dtype, precisions = case.dtype or torch.float32, {}
    if case.device.type != "cpu":
        return {}
    if "onnxruntime" in rivals and dtype == torch.float32:
        precisions["onnxruntime"] = dtype
    if "openvino" in rivals and runtimes.openvino_supports(dtype):
        precisions["openvino"] = dtype
        if dtype == torch.float32 and runtimes.openvino_default() != dtype:
            precisions[OPENVINO_DEFAULT] = runtimes.openvino_default()
    return precisions


def our_precision(case: Case) -> torch.dtype:
    """Under autocast, the CPU's fast path may keep to float32. Its output is then the same as without autocast."""
    if case.dtype in (None, torch.float32):
        return torch.float32
    small = replace(case, shape=(1, 3, 32, 32))
    (lowered,), (full,) = prepare(small, "lowlight"), prepare(replace(small, dtype=None), "lowlight")
    return torch.float32 if torch.equal(lowered().float(), full()) else case.dtype


def _folded(name: str) -> Any:
    torch.manual_seed(0)
    return reparameterize(create_model(name, pretrained=name in shipped_weights()))


def dark_scene(shape: tuple[int, ...]) -> Tensor:
    """Smooth dark shapes under noise, since the depth at which a loop stops depends on the picture."""
    generator = torch.Generator().manual_seed(0)
    coarse = torch.rand(shape[0], 1, 9, 13, generator=generator) ** 2 * torch.tensor([[[0.2]], [[0.18]], [[0.15]]])
    scene = F.interpolate(coarse, shape[2:], mode="bilinear")
    return (scene + 0.01 * torch.randn(scene.shape, generator=generator)).clamp(0, 1)


def work(case: Case) -> Work:
    """Counted on two small images: a fixed part, and one that grows with the pixels."""
    model, (batch, _, height, width) = _folded(case.name), case.shape
    one, two = (
        sum(node.macs for node in summarize(model, 64, 64 * squares) if node.reaches_output) for squares in (1, 2)
    )
    return Work(macs=round(batch * (one + (two - one) * (height * width / 64**2 - 1))))


@contextmanager
def _inferring(backend: str, source: Source = MEASURED) -> Iterator[None]:
    with torch.inference_mode(), use_backend(backend), statistics_from(source):
        yield


def _model_and_input(case: Case) -> tuple[Any, Tensor]:
    dtype = case.dtype or torch.float32
    return _folded(case.name).to(case.device, dtype), dark_scene(case.shape).to(case.device, dtype)


def _for_rivals(model: Network, x: Tensor) -> Network:
    recorder = Recorder()
    with _inferring("auto", recorder):
        model(x)
    return at_fixed_depth(model, recorder.depths)


@lru_cache(maxsize=1)
def _graph_and_input(case: Case) -> tuple[bytes, Tensor]:
    model, x = _model_and_input(case)
    return runtimes.as_onnx(_for_rivals(model, x), x), x


def prepare(case: Case, contender: str) -> list[Run]:
    if contender == "onnxruntime":
        return [runtimes.onnxruntime(*_graph_and_input(replace(case, dtype=None)))]
    if contender in ("openvino", OPENVINO_DEFAULT):
        dtype = runtime_precisions(case, ["openvino"])[contender]
        return [runtimes.openvino(*_graph_and_input(replace(case, dtype=None)), dtype)]
    if contender == "lowlight":
        model, x = _model_and_input(replace(case, dtype=None))
        run = within(partial(_inferring, "auto"), partial(model, x))
        if case.dtype not in (None, torch.float32):  # as `Enhancer(dtype=...)` runs it
            run = within(partial(torch.autocast, case.device.type, case.dtype), run)
        return [run]

    model, x = _model_and_input(case)
    model = _for_rivals(model, x)
    runs = []
    # Compiling is slow, and on a GPU channels_last is known to win.
    for layout in LAYOUTS[:1] if contender == "compile" and x.is_cuda else LAYOUTS:
        network, image = deepcopy(model).to(memory_format=layout), x.contiguous(memory_format=layout)  # type: ignore[call-overload]
        if contender == "eager":
            runs.append(within(partial(_inferring, "reference", OnDemand()), partial(network, image)))
        else:
            # Freezing lets it pack the weights and fuse activations into convolutions.
            frozen = compiled(network, options={"freezing": True})
            with frozen_weights():
                runs.append(warmed(within(partial(_inferring, "reference"), partial(frozen, image))))
    return runs
