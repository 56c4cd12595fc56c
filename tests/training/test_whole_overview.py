from functools import partial

import numpy as np
import pytest
import torch

from lowlight import LowlightError
from lowlight.common.ranks import Ranks
from lowlight.losses import Objective
from lowlight.models import load_recipe
from lowlight.models.network import build_network
from lowlight.training.batches import BatchLoader
from lowlight.training.dataset import load_splits
from lowlight.training.stages import plan_stages
from lowlight.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("no_plots")
CPU = torch.device("cpu")
RECIPE = """
nodes:
  view: {block: overview, size: 2}
  level: {block: global_pool}
  gain: {block: conv, kernel: 1}
  output: {block: multiply, from: [input, gain]}
train: {steps: 4, batch: 8, patch: [12, 10], validation: 0.3, augment: {whole_overview: true, exposure: 0.5}}
"""


@pytest.fixture
def recipe(tmp_path):
    (tmp_path / "recipe.yaml").write_text(RECIPE)
    return tmp_path / "recipe.yaml"


def test_the_overview_is_of_the_photo_and_the_loss_of_the_crop(recipe):
    high = torch.linspace(0, 0.5, 300).expand(3, 200, 300)
    chosen = load_recipe(recipe, ["train.validation=0", "train.workers=0"])
    config, model, seen = chosen.train, build_network(chosen), {}
    model.node("view").register_forward_hook(lambda _, __, view: seen.update(view=view))
    model.node("output").register_forward_hook(lambda _, inputs, output: seen.update(crop=inputs[0], output=output))
    train_step = TrainStep(model, Objective(config.losses), config, CPU, Ranks())
    batches = BatchLoader(load_splits([(high / 2, high)] * 2, config), plan_stages(config)[0], Ranks(), CPU, 0)
    low, references = batches.assemble(batches.fetch(0), 0)
    train_step.backward(low, references)

    references = references[..., :10]
    assert seen["crop"].shape == (8, 3, 12, 10) and np.ptp(references.flatten(1).numpy(), 1).max() < 0.02
    exposure = seen["crop"].mean((1, 2, 3)) / references.mean((1, 2, 3))
    assert exposure.std() > 0.05
    torch.testing.assert_close(seen["view"].mean((1, 2, 3)), exposure * high.mean(), rtol=0.25, atol=0)
    assert (seen["view"].amax((1, 2, 3)) > 2 * seen["view"].amin((1, 2, 3))).all()
    torch.testing.assert_close(train_step.loss_sums[0], (seen["output"] - references).abs().mean())


@pytest.mark.parametrize("other", [["train.memory_gb=0", "train.workers=0"], ["train.compile=true"]])
def test_streaming_and_compiling_train_the_same_weights(fit, recipe, assert_same_weights, monkeypatch, other):
    torch.compiler.reset()
    monkeypatch.setattr(torch, "compile", partial(torch.compile, backend="eager"))
    usual = fit("train.optimizer.lr=0.1", recipe=recipe, run="usual")
    assert_same_weights(fit("train.optimizer.lr=0.1", *other, recipe=recipe), usual, atol=1e-5)


@pytest.mark.parametrize(
    ("overrides", "message"),
    [
        (["nodes.level={block: spread, from: [input, view]}"], "cannot be spread"),
        (["nodes.level={block: overview, size: 1}"], "overview of its input"),
    ],
)
def test_what_cannot_come_from_the_whole_photo_is_refused(fit, recipe, overrides, message):
    with pytest.raises(LowlightError, match=f"{message}.*whole_overview=false"):
        fit(*overrides, recipe=recipe)
