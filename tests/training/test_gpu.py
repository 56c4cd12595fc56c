import pytest
import torch
from safetensors.torch import load_file

from lowlight.training import train
from lowlight.training.trainer import Training

pytestmark = [
    pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU"),
    pytest.mark.usefixtures("no_plots"),
]
STEPS = ["train.augment.synthetic={share: 0.5}", "train.finish={share: 0.4, batch: 4, patch: 24}"]


def test_graph_replay_equals_eager_steps(tiny_recipe, scenes, tmp_path, logged):
    for graph in ("true", "false"):
        train(tiny_recipe, scenes, tmp_path / graph, [*STEPS, "train.precision=float32", f"train.graph={graph}"])
    replayed, eager = (load_file(tmp_path / graph / "last.safetensors") for graph in ("true", "false"))
    torch.testing.assert_close(replayed, eager, atol=1e-3, rtol=0)
    replayed, eager = ([r["loss"] for r in logged(tmp_path / graph) if "loss" in r] for graph in ("true", "false"))
    assert replayed == pytest.approx(eager, rel=2e-3)


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_a_step_never_waits_for_the_gpu(tiny_recipe, scenes, tmp_path, monkeypatch, logged, precision):
    advance = Training.advance

    def strictly(training):
        torch.cuda.set_sync_debug_mode("error" if training.step > 4 else "default")
        try:
            advance(training)
        finally:
            torch.cuda.set_sync_debug_mode("default")

    monkeypatch.setattr(Training, "advance", strictly)
    train(tiny_recipe, scenes, tmp_path / "run", [STEPS[0], "train.steps=60", f"train.precision={precision}"])
    losses = [record["loss"] for record in logged(tmp_path / "run") if "loss" in record]
    assert losses[-1] < losses[0]
