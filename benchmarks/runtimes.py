"""ONNX Runtime and OpenVINO on a CPU, on as many threads as torch uses."""

import logging
import os
import warnings
from functools import cache
from typing import Any

import torch
from torch import Tensor, nn

from ..common.errors import require
from .cases import Run

# Both report their use to their makers unless they are told not to.
os.environ.setdefault("OPENVINO_TELEMETRY_OPTOUT", "1")
os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")

_OPENVINO_TYPES = {torch.float32: "f32", torch.bfloat16: "bf16", torch.float16: "f16"}
_OPENVINO_CAPABILITIES = {torch.float32: "FP32", torch.bfloat16: "BF16", torch.float16: "FP16"}


def as_onnx(model: nn.Module, x: Tensor) -> bytes:
    """A graph for this one shape, so that every size is a constant."""
    require("onnxscript", "bench")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists every op of torchvision that it lacks
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(model, (x,), input_names=["x"], dynamo=True, verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()


def onnxruntime(graph: bytes, x: Tensor) -> Run:
    """These are its defaults too: on a CPU it computes in float32, with every graph optimisation on."""
    runtime = require("onnxruntime", "bench")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = {"x": x.numpy()}
    return lambda: torch.from_numpy(session.run(None, feed)[0])


@cache
def _core() -> Any:
    return require("openvino", "bench").Core()


def openvino_default() -> torch.dtype:
    """The precision that it picks on this CPU."""
    picked = _core().get_property("CPU", "INFERENCE_PRECISION_HINT").get_type_name()
    return next(dtype for dtype, name in _OPENVINO_TYPES.items() if name == picked)


def openvino_supports(dtype: torch.dtype) -> bool:
    return _OPENVINO_CAPABILITIES[dtype] in _core().get_property("CPU", "OPTIMIZATION_CAPABILITIES")


def openvino(graph: bytes, x: Tensor, dtype: torch.dtype) -> Run:
    """The graph and `x` are float32, and `dtype` is what it computes in."""
    settings = {
        "INFERENCE_PRECISION_HINT": _OPENVINO_TYPES[dtype],
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    model = _core().compile_model(_core().read_model(graph), "CPU", settings)
    if (used := model.get_property("INFERENCE_PRECISION_HINT").get_type_name()) != _OPENVINO_TYPES[dtype]:
        raise RuntimeError(f"asked for {_OPENVINO_TYPES[dtype]}, OpenVINO computes in {used}")
    request, pixels = model.create_infer_request(), x.numpy()
    return lambda: torch.from_numpy(request.infer([pixels], share_inputs=True, share_outputs=True)[0])
