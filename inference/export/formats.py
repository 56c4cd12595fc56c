"""Converting a model to each format, and loading the result as its users will."""

import io
import logging
import os
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor, nn

from ...blocks.statistics import statistics_from
from ...common.errors import LowlightError, require
from ...common.torch_internals import allow_sides_of_one
from .float16 import Float16Safe, mean_over_pixels
from .onnx_fixes import OPSET, atan2, float_clamp_bounds, keep_epsilons

# None of the shapes that are checked shares a number with this one.
TRACED_SHAPE = (3, 3, 256, 320)
# Elements of a constant that is worked out on export: a grid's weights along the longest side.
LARGEST_CONSTANT = 1 << 24

Size = tuple[int, int]  # height, width


class Exported(NamedTuple):
    content: bytes
    run: Callable[[Tensor], Sequence[Tensor]]  # gives all its outputs


Converter = Callable[[nn.Module, Size | None], Exported]


@contextmanager
def _quiet() -> Iterator[None]:
    """The exporter warns of its own deprecations, and that torchvision is absent."""
    logger = logging.getLogger("torch.onnx")
    level = logger.level
    logger.setLevel(logging.ERROR)
    try:
        with warnings.catch_warnings(action="ignore"):
            yield
    finally:
        logger.setLevel(level)


def _traced(model: nn.Module, size: Size | None) -> torch.export.ExportedProgram:
    example = torch.empty(TRACED_SHAPE if size is None else (1, 3, *size), dtype=torch.float32)
    shapes = (dict.fromkeys((0, 2, 3), torch.export.Dim.DYNAMIC),) if size is None else None
    try:
        with torch.no_grad():
            return torch.export.export(model, (example,), dynamic_shapes=shapes)
    except Exception as error:  # tracing a user's block can fail in any way
        cause = str(error).strip().partition("\n")[0]
        raise LowlightError(f"the model cannot be exported{'' if size else ' for any size'}: {cause}") from error


@_quiet()
def as_onnx(model: nn.Module, size: Size | None) -> Exported:
    os.environ.setdefault("ORT_DISABLE_TELEMETRY", "1")  # or importing it reports to its makers
    optimizer, runtime = require("onnxscript.optimizer", "export"), require("onnxruntime", "export")
    with statistics_from(Float16Safe()):
        traced = _traced(model, size)
    float_clamp_bounds(traced.graph)
    try:
        program = torch.onnx.export(
            traced,
            input_names=["image"],
            output_names=["enhanced"],
            opset_version=OPSET,
            verbose=False,
            optimize=False,
            custom_translation_table={torch.ops.aten.mean.dim: mean_over_pixels, torch.ops.aten.atan2.default: atan2},
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise LowlightError(f"the model has no ONNX form: {cause}") from error
    assert program is not None
    graph = program.model.graph
    optimizer.fold_constants(program.model)
    keep_epsilons(graph)
    # At a fixed size that leaves no integer arithmetic, which simple runtimes lack.
    limits = {} if size is None else dict.fromkeys(("input_size_limit", "output_size_limit"), LARGEST_CONSTANT)
    optimizer.optimize(program.model, **limits)
    if size is None:
        batch, _, height, width = map(str, graph.inputs[0].shape or ())
        program.rename_axes({batch: "N", height: "H", width: "W"})
    graph.outputs[0].shape = graph.inputs[0].shape
    for node in graph.all_nodes():
        if node.domain not in ("", "ai.onnx"):
            raise LowlightError(f"the model needs {node.domain}.{node.op_type}, which is no standard ONNX operator")
        node.metadata_props.clear()  # stack traces, with this machine's paths
    content = program.model_proto.SerializeToString()
    try:
        session = runtime.InferenceSession(content, providers=["CPUExecutionProvider"])
    except Exception as error:  # onnxruntime's errors share no base class
        raise LowlightError(f"onnxruntime cannot load the exported model: {error}") from error
    return Exported(content, lambda x: [torch.from_numpy(y) for y in session.run(None, {"image": x.numpy()})])


@_quiet()
def as_program(model: nn.Module, size: Size | None) -> Exported:
    program = _traced(model, size)
    allow_sides_of_one(program)  # the check then runs such sizes
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    # In memory, because torch's archive writer aborts the process if the disk fills.
    archive = io.BytesIO()
    torch.export.save(program, archive)
    content = archive.getvalue()
    loaded = torch.export.load(io.BytesIO(content)).module()
    return Exported(content, lambda x: outputs if isinstance(outputs := loaded(x), tuple) else [outputs])


FORMATS: dict[str, Converter] = {".onnx": as_onnx, ".pt2": as_program}
