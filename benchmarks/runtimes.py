"""ONNX Runtime and OpenVINO on a CPU, in float32 and on as many threads as torch uses."""

import logging
import warnings

import torch
from torch import Tensor, nn

from ..common.errors import require
from .cases import Run


def as_onnx(model: nn.Module, x: Tensor) -> bytes:
    """A graph for this one shape, so that every size is a constant."""
    require("onnxscript", "bench")
    logging.getLogger("torch.onnx").setLevel(logging.ERROR)  # it lists every op of torchvision that it lacks
    with warnings.catch_warnings(action="ignore", category=FutureWarning):
        program = torch.onnx.export(model, (x,), input_names=["x"], dynamo=True, verbose=False)
    assert program is not None
    return program.model_proto.SerializeToString()


def onnxruntime(graph: bytes, x: Tensor) -> Run:
    runtime = require("onnxruntime", "bench")
    options = runtime.SessionOptions()
    options.intra_op_num_threads = torch.get_num_threads()
    options.graph_optimization_level = runtime.GraphOptimizationLevel.ORT_ENABLE_ALL
    session = runtime.InferenceSession(graph, options, providers=["CPUExecutionProvider"])
    feed = {"x": x.numpy()}
    return lambda: torch.from_numpy(session.run(None, feed)[0])


def openvino(graph: bytes, x: Tensor) -> Run:
    core = require("openvino", "bench").Core()
    # Left alone, it computes in bfloat16 wherever the CPU can.
    settings = {
        "INFERENCE_PRECISION_HINT": "f32",
        "PERFORMANCE_HINT": "LATENCY",
        "INFERENCE_NUM_THREADS": torch.get_num_threads(),
    }
    request = core.compile_model(core.read_model(graph), "CPU", settings).create_infer_request()
    pixels = x.numpy()
    return lambda: torch.from_numpy(request.infer([pixels], share_inputs=True, share_outputs=True)[0])
