"""Training on a GPU. With LOWLIGHT_REHEARSAL set, what does not need one runs on the CPU."""

import json
import os
from statistics import fmean
from unittest.mock import patch

import pytest
import torch
from safetensors.torch import load_file, save_file

from lowlight.kernels import backends
from lowlight.losses.vgg import WIDTHS, layer_names
from lowlight.models import find_recipe
from lowlight.models.recipe import shipped_recipes
from lowlight.training import train
from lowlight.training.loop import TrainingLoop

GPU = torch.cuda.is_available()
needs_gpu = pytest.mark.skipif(not GPU, reason="needs a GPU")
pytestmark = [
    pytest.mark.skipif(not GPU and not os.environ.get("LOWLIGHT_REHEARSAL"), reason="needs a GPU"),
    pytest.mark.usefixtures("no_plots"),
]
STEPS = ["train.augment.synthetic={share: 0.5}", "train.finish={share: 0.4, batch: 4, patch: 24}"]


@needs_gpu
@pytest.mark.parametrize(
    "setting",
    ["seed=0", "optimizer={name: sgd, momentum: 0.9}", "mixup={}"]
    + [f"optimizer.name={name}" for name in ("rmsprop", "adagrad", "soap")],
)
def test_graph_replay_equals_eager_steps(tiny_recipe, scenes, tmp_path, logged, setting):
    overrides = [*STEPS, "train.precision=float32", f"train.{setting}"]
    for graph in ("true", "false"):
        train(tiny_recipe, scenes, tmp_path / graph, [*overrides, f"train.graph={graph}"])
    replayed, eager = (load_file(tmp_path / graph / "last.safetensors") for graph in ("true", "false"))
    torch.testing.assert_close(replayed, eager, atol=1e-3, rtol=0)
    replayed, eager = ([r["loss"] for r in logged(tmp_path / graph) if "loss" in r] for graph in ("true", "false"))
    assert replayed == pytest.approx(eager, rel=2e-3)


@needs_gpu
@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_step_never_waits_for_the_gpu(tiny_recipe, scenes, tmp_path, monkeypatch, logged, precision):
    advance = TrainingLoop.advance

    def strictly(training):
        torch.cuda.set_sync_debug_mode("error" if training.step > 4 else "default")
        try:
            advance(training)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(TrainingLoop, "advance", strictly)
    train(tiny_recipe, scenes, tmp_path / "run", [STEPS[0], "train.steps=60", f"train.precision={precision}"])
    losses = [record["loss"] for record in logged(tmp_path / "run") if "loss" in record]
    assert losses[-1] < losses[0]


@pytest.fixture(scope="module")
def random_vgg(tmp_path_factory):
    """The perceptual loss does the same work with any weights, and these need no download."""
    torch.manual_seed(0)
    state, channels = {}, 3
    for index, name in enumerate(layer_names("vgg16")):
        if name.startswith(("conv1", "conv2", "conv3")):
            conv = torch.nn.Conv2d(channels, channels := WIDTHS[int(name[4]) - 1], 3)
            torch.nn.init.kaiming_normal_(conv.weight)
            state |= conv.state_dict(prefix=f"features.{index}.")
    path = tmp_path_factory.mktemp("vgg") / "vgg16.safetensors"
    save_file(state, path)
    return path


@pytest.mark.parametrize("recipe", [name for name in shipped_recipes() if "/" not in name])
def test_a_compiled_run_equals_an_eager_one(recipe, scenes, tmp_path, logged):
    """Each stage is one graph of the compiler's, and takes enough steps for the CUDA graph to be replayed."""
    config = find_recipe(recipe).train
    if config.stages:
        config.stages[:] = [stage | {"steps": 6, "batch": 2, "patch": 32} for stage in config.stages]
    overrides = ["train.precision=float32", "train.log_every=1", "train.batch=2", "train.patch=32"]
    overrides += [f"train.stages={json.dumps(config.stages)}", f"train.steps={6 * len(config.stages or [1])}"]
    overrides += [f"train.losses.{name}=0" for name in config.losses if "perceptual" in name]
    losses = []
    for compiled in ("true", "false"):
        run = tmp_path / compiled
        train(recipe, scenes, run, [*overrides, f"train.compile={compiled}"], progress=False)
        losses.append([record["loss"] for record in logged(run) if "loss" in record])
    # A compiled model draws other random numbers, as IAT's stochastic depth does.
    assert losses[0] == pytest.approx(losses[1], rel=0.1 if recipe == "iat" else 0.02, abs=1e-3)


@pytest.mark.parametrize("recipe", ["msf_aca", "eaanet", "lumen"])
def test_fused_and_reference_runs_converge_alike(recipe, scenes, random_vgg, tmp_path, logged, monkeypatch):
    steps, device = (200, "cuda") if GPU else (40, "cpu")
    overrides = [f"train.steps={steps}", "train.log_every=1", "train.batch=4", "train.patch=32", "train.validation=0.3"]
    overrides.append("train.augment.synthetic=null")  # its random noise moves the loss more than so short a run does
    overrides.append(f"train.losses.perceptual={{weight: 0.01, weights: '{random_vgg}'}}")
    load, advance, candidates, used = backends._module, TrainingLoop.advance, backends.candidates, set()

    def watched(loop):
        with patch.object(backends, "_module", lambda op, backend: used.add(backend) or load(op, backend)):
            advance(loop)

    monkeypatch.setattr(TrainingLoop, "advance", watched)

    def losses(backend):
        used.clear()
        # Not `use_backend`, which would refuse whatever is prepared on the CPU.
        with patch.object(backends, "candidates", lambda op, _, kind: candidates(op, backend, kind)):
            train(recipe, scenes, tmp_path / backend, overrides, device=device, progress=False)
        records = [record for record in logged(tmp_path / backend) if "loss" in record]
        assert all(record["loss/perceptual"] > 0 for record in records)
        return [fmean(record["loss"] for record in some) for some in (records[:3], records[-steps // 4 :])]

    first, last = losses("reference")
    assert not used
    assert last < 0.9 * first
    # Only MSF-ACA has ops for which there is a choice of fused backends.
    for backend in backends.candidates("norm_affine" if recipe == "msf_aca" else "ssim", "auto", device):
        fused_first, fused_last = losses(backend)
        assert backend in used
        assert fused_first == pytest.approx(first, rel=0.02)
        assert fused_last == pytest.approx(last, abs=0.1 * max(last, first - last))
