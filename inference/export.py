"""A folded model as ONNX or as a torch.export program, for any batch and size, checked against PyTorch."""

import logging
import warnings
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

import torch
from torch import Tensor, nn

from ..blocks import reparameterize
from ..common.errors import LowlightError, require
from ..common.files import atomic_path

OPSET = 18
TOLERANCE = 1e-4
# (N, H, W). None of the checked shapes shares a number with the traced one.
TRACED = (3, 256, 320)
CHECKED = ((2, 401, 599), (1, 64, 48), (1, 7, 5), (1, 1, 1))


def export(model: nn.Module, path: str | Path) -> float:
    """Write `.onnx` or `.pt2`, and return its largest difference from PyTorch. Past TOLERANCE, nothing is kept."""
    path = Path(path)
    writers = {".onnx": _write_onnx, ".pt2": _write_program}
    if path.suffix.lower() not in writers:
        raise LowlightError(f"{path}: the name must end in .onnx, or in .pt2 for a torch.export program")
    folded = reparameterize(model).to("cpu", torch.float32)
    with atomic_path(path) as partial, _quiet():
        exported = writers[path.suffix.lower()](folded, partial)
        return max(_checked(folded, exported, shape) for shape in CHECKED)


def _traced(model: nn.Module) -> torch.export.ExportedProgram:
    shapes = ({0: torch.export.Dim.DYNAMIC, 2: torch.export.Dim.DYNAMIC, 3: torch.export.Dim.DYNAMIC},)
    try:
        with torch.no_grad():
            return torch.export.export(model, (_sample(TRACED).contiguous(),), dynamic_shapes=shapes)
    except Exception as error:  # tracing a user's block can fail in any way
        cause = str(error).strip().partition("\n")[0]
        raise LowlightError(f"the model cannot be exported for any size: {cause}") from error


def _write_onnx(model: nn.Module, path: Path) -> Callable[[Tensor], Tensor]:
    require("onnxscript", "export")
    runtime = require("onnxruntime", "export")
    try:
        program = torch.onnx.export(
            _traced(model),
            input_names=["image"],
            output_names=["enhanced"],
            opset_version=OPSET,
            verbose=False,
            custom_translation_table={torch.ops.aten.mean.dim: _mean_axis_by_axis},
        )
    except torch.onnx.OnnxExporterError as error:
        cause = str(error.__cause__ or error).partition("\n")[0]
        raise LowlightError(f"the model has no ONNX form: {cause}") from error
    assert program is not None
    graph = program.model.graph
    batch, _, height, width = map(str, graph.inputs[0].shape or ())
    program.rename_axes({batch: "N", height: "H", width: "W"})
    graph.outputs[0].shape = graph.inputs[0].shape
    for node in graph.all_nodes():
        if node.domain not in ("", "ai.onnx"):
            raise LowlightError(f"the model needs {node.domain}.{node.op_type}, which is no standard ONNX operator")
        node.metadata_props.clear()  # stack traces, with this machine's paths
    path.write_bytes(program.model_proto.SerializeToString())
    session = runtime.InferenceSession(path.read_bytes(), providers=["CPUExecutionProvider"])
    return lambda x: torch.from_numpy(session.run(None, {"image": x.numpy()})[0])


def _mean_axis_by_axis(x: Any, dim: Sequence[int] | None, keepdim: bool = False, dtype: int = -1) -> Any:
    """onnxruntime adds a whole plane up in one float32, whose rounding grows with the photo."""
    from onnxscript import opset18 as op

    rank = len(x.shape)
    x = x if dtype in (-1, None) else op.Cast(x, to=dtype)
    for axis in sorted((axis % rank for axis in dim or range(rank)), reverse=True):
        x = op.ReduceMean(x, [axis], keepdims=keepdim)  # type: ignore[arg-type]
    return x


def _write_program(model: nn.Module, path: Path) -> Callable[[Tensor], Tensor]:
    program = _traced(model)
    program.example_inputs = None
    for node in program.graph.nodes:
        node.meta.pop("stack_trace", None)
    with path.open("w+b") as file:
        torch.export.save(program, file)
        file.seek(0)
        return torch.export.load(file).module()


def _checked(model: nn.Module, exported: Callable[[Tensor], Tensor], shape: tuple[int, int, int]) -> float:
    x = _sample(shape)
    with torch.no_grad():
        try:
            output = exported(x)
        except Exception as error:  # onnxruntime's errors share no base class
            raise LowlightError(f"the exported model fails on shape {tuple(x.shape)}: {error}") from error
        difference = (output - model(x)).abs().max().item() if output.shape == x.shape else float("inf")
    if not difference <= TOLERANCE:
        raise LowlightError(f"the exported model is {difference:.1e} from PyTorch on shape {tuple(x.shape)}")
    return difference


def _sample(shape: tuple[int, int, int]) -> Tensor:
    """Dark, noisy ramps, each of its own brightness."""
    count, height, width = shape
    noise = torch.rand(count, 3, height, width, generator=torch.Generator().manual_seed(0))
    return (0.5 + 0.5 * noise) * torch.linspace(0.05, 0.3, width) / torch.arange(1, count + 1)[:, None, None, None]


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
