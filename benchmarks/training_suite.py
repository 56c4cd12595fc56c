"""A whole training step, with the recipe's losses and optimiser, beside the eager and the compiled reference."""

from functools import partial
from pathlib import Path
from tempfile import TemporaryDirectory
from typing import Any

import torch
from safetensors.torch import save_file
from torch import nn

from ..common.devices import tuned_convolutions
from ..common.ranks import Ranks
from ..kernels import use_backend
from ..losses import Objective
from ..losses.vgg import WIDTHS, layer_names
from ..models import find_recipe
from ..models.network import build_network
from ..training.cuda_graph import CUDAGraphRunner
from ..training.step import TrainStep
from .cases import LAYOUTS, Case, Run, Work, compiled, warmed, within
from .inference_suite import dark_scene

MODES = ("step", "perceptual")
_PAPERS = {"msf_aca": (1, 3, 256, 256), "eaanet": (16, 3, 96, 96), "lumen": (8, 3, 192, 192)}


def names() -> list[str]:
    return list(_PAPERS)


def shapes(name: str, device: torch.device) -> dict[str, tuple[int, ...]]:
    paper = _PAPERS.get(name, (8, 3, 128, 128))
    return {"small": (1, 3, 64, 64), "paper": paper, "odd": (3, 3, 101, 147), "large": (2, 3, 400, 600)}


def contenders(case: Case) -> list[str]:
    return ["lowlight", "eager", "compile"]


def work(case: Case) -> Work:
    return Work()


def _random_vgg(network: str, path: Path) -> str:
    """Its values do not change its speed, so nothing is downloaded."""
    weights, channels = {}, 3
    for index, name in enumerate(layer_names(network)):
        if name.startswith("conv"):
            width = WIDTHS[int(name[4]) - 1]
            weights[f"features.{index}.weight"] = nn.init.kaiming_uniform_(torch.empty(width, channels, 3, 3))
            weights[f"features.{index}.bias"] = torch.zeros(width)
            channels = width
    save_file(weights, path)
    return str(path)


def _objective(terms: dict[str, Any], perceptual: bool) -> Objective:
    others = {name: options for name, options in terms.items() if name != "perceptual"}
    if not perceptual:
        return Objective(others)
    options = terms.get("perceptual", 0.01)
    options = options if isinstance(options, dict) else {"weight": options}
    with TemporaryDirectory() as folder:
        weights = _random_vgg(options.get("network", "vgg16"), Path(folder, "vgg.safetensors"))
        return Objective(others | {"perceptual": options | {"weights": weights}})


def _compile(train_step: TrainStep, on_gpu: bool) -> None:
    graphs = {"triton.cudagraphs": on_gpu}  # all that mode="reduce-overhead" sets
    trace = compiled(train_step.model.trace, options=graphs)
    # Inductor mistakes the strides of a padding's gradient if it, or anyone, makes the images channels_last.
    objective = compiled(train_step.objective.forward, options=graphs | {"layout_optimization": False})

    def on_contiguous(*arguments: Any) -> Any:
        return objective(*(image.contiguous() for image in arguments[:3]), *arguments[3:])

    vars(train_step.model)["trace"], vars(train_step.objective)["forward"] = trace, on_contiguous


def _step(case: Case, contender: str, layout: torch.memory_format) -> Run:
    # A stage may freeze part of the model, and with a whole overview half of each image is not trained on.
    overrides = ["train.stages=null", "train.augment.whole_overview=false"]
    if case.dtype:
        overrides.append(f"train.precision={str(case.dtype).removeprefix('torch.')}")
    if case.name == "msf_aca":  # the reference cannot skip steps, so nobody stops early
        overrides.append("params.threshold=null")
    recipe = find_recipe(case.name, overrides)
    settings = recipe.train
    torch.manual_seed(0)
    objective = _objective(settings.losses, case.mode == "perceptual")
    train_step = TrainStep(build_network(recipe), objective, settings, case.device, Ranks())
    if layout != torch.channels_last:
        train_step.model.to(memory_format=layout)  # type: ignore[call-overload]
        train_step.optimizer.state.clear()
    on_gpu = case.device.type == "cuda"
    if contender == "compile":
        _compile(train_step, on_gpu)
    low = dark_scene(case.shape).to(case.device).contiguous(memory_format=layout)
    high, run_graph = low**0.4, CUDAGraphRunner(case.device, capture=contender == "lowlight")

    def step() -> None:
        if contender == "compile":
            torch.compiler.cudagraph_mark_step_begin()
        train_step.prepare(0)
        run_graph(lambda _: train_step.update(low, high), [])

    run = within(partial(use_backend, "auto" if contender == "lowlight" else "reference"), step)
    run = within(tuned_convolutions, run) if on_gpu else run
    return warmed(run) if contender == "compile" else run


def prepare(case: Case, contender: str) -> list[Run]:
    tries_both = contender == "eager" or (contender == "compile" and case.device.type == "cpu")
    return [_step(case, contender, layout) for layout in (LAYOUTS if tries_both else LAYOUTS[:1])]
