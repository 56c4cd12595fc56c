import numpy as np
import pytest
import torch
from safetensors.torch import load_file

from lowlight import LowlightError
from lowlight.common.ranks import Ranks
from lowlight.media.photos import read_rgb, write_rgb
from lowlight.models import Recipe, load_recipe
from lowlight.training.batches import BatchLoader
from lowlight.training.dataset import load_splits
from lowlight.training.idle_stages import drop_idle_stages
from lowlight.training.stages import plan_stages

pytestmark = pytest.mark.usefixtures("no_plots")
STAGES = """
train:
  save_every: 3
  losses: {l1: 1.0}
  stages:
    - {steps: 4, batch: 3, augment: {resize: 20, synthetic: {share: 0.5}}, freeze: [stem]}
    - {steps: 4, patch: [12, 20], losses: {l1: null, mse: 2.0}, optimizer: {name: sgd, momentum: 0.9}, seed: 3}
    - {steps: 2, losses: {l1: {weight: 0.5}, ssim: 0.1}, freeze: [contrast]}
"""


@pytest.fixture
def staged(tiny_recipe, tmp_path):
    (tmp_path / "staged.yaml").write_text(f"extends: {tiny_recipe}\n{STAGES}")
    return tmp_path / "staged.yaml"


def settings(recipe, *overrides):
    return [stage.config for stage in plan_stages(load_recipe(recipe, overrides).train)]


def test_a_stage_is_laid_over_the_shared_settings(staged):
    first, second, third = settings(staged)
    assert [(stage.steps, stage.batch, stage.patch) for stage in (first, second, third)] == [
        (4, 3, 16),
        (4, 2, [12, 20]),
        (2, 2, 16),
    ]
    assert (first.losses, second.losses) == ({"l1": 1.0}, {"mse": 2.0})
    assert third.augment.rotate and third.augment.resize is None
    recipe = load_recipe(staged)
    assert Recipe.parse(recipe.plain()) == recipe


def test_an_override_holds_in_every_stage(staged, tmp_path):
    changed = settings(staged, "train.steps=100", "train.batch=5", "train.patch=32", "train.losses.ssim=null")
    assert [(stage.steps, stage.batch, stage.patch) for stage in changed] == [(40, 5, 32), (40, 5, 32), (20, 5, 32)]
    assert changed[2].losses == {"l1": {"weight": 0.5}}
    assert [stage.optimizer.name for stage in settings(staged, "train.optimizer.lr=0.5")] == ["adamw", "sgd", "adamw"]
    (tmp_path / "child.yaml").write_text("extends: staged.yaml\ntrain: {steps: 5, batch: 7}")
    assert [(stage.steps, stage.batch) for stage in settings(tmp_path / "child.yaml")] == [(2, 7), (2, 7), (1, 7)]


def test_one_stage_can_be_changed_and_all_removed(staged):
    changed = settings(staged, "train.stages.2.steps=30", "train.stages.3.batch=9")
    assert [(stage.steps, stage.batch) for stage in changed] == [(4, 3), (30, 2), (2, 9)]
    assert [stage.batch for stage in settings(staged, "train={batch: 5, stages: {2: {batch: 6}}}")] == [5, 6, 5]
    assert [stage.batch for stage in settings(staged, "train.stages=null")] == [2]


@pytest.mark.parametrize(
    ("override", "message"),
    [
        ("train.stages=[{batch: 2}]", "stage 1: steps is missing"),
        ("train.stages.2.bacth=2", "stage 2: .*did you mean 'batch'"),
        ("train.stages.4.batch=2", "has 3 stages"),
        ("train.stages.1.validation=0.5", "validation holds for the whole run"),
        ("train.stages=[3]", "train.stages.0"),
        ("train.stages.3.freeze=[haed]", "stage 3: .*did you mean 'head'"),
        ("train.stages.3.losses.l2=1", "stage 3: .*unknown loss 'l2'"),
        ("train.stages.3.optimizer.momentum=0.9", "stage 3: optimizer: unknown key 'momentum'"),
    ],
)
def test_a_mistake_in_any_stage_is_found_before_the_first(fit, staged, tmp_path, override, message):
    with pytest.raises(LowlightError, match=message):
        fit(override, recipe=staged)
    assert not (tmp_path / "run").exists()


def test_each_stage_starts_where_the_last_ended(fit, staged, logged):
    run = fit("train.stages.3.optimizer.lr=1e-9", recipe=staged)
    first, second, last = (load_file(run / f"{name}.safetensors") for name in ("stage1", "stage2", "last"))
    assert not torch.equal(first["node_stem.weight"], second["node_stem.weight"])  # frozen in the first alone
    torch.testing.assert_close(second, last, atol=1e-7, rtol=0)
    terms = {record["stage"]: [key for key in record if "loss/" in key] for record in logged(run) if "loss" in record}
    assert terms == {1: ["loss/l1"], 2: ["loss/mse"], 3: ["loss/l1", "loss/ssim"]}


def test_resumes_exactly_inside_and_between_stages(fit, staged, stopped_at, assert_same_weights):
    whole = fit(recipe=staged, run="whole")
    for step in (3, 4, 7, 8):
        with stopped_at(step):
            fit(recipe=staged, resume=True)
    assert_same_weights(whole, fit(recipe=staged, resume=True))


def test_a_short_run_is_short_and_can_be_made_longer(fit, staged, logged):
    run = fit("train.steps=1", "train.batch=2", "train.patch=32", recipe=staged)
    assert logged(run)[-1]["step"] == 1
    assert logged(fit("train.steps=5", recipe=staged, resume=True))[-1]["step"] == 5


def test_a_loss_on_an_early_node_leaves_the_later_ones(fit):
    run = fit("nodes.polish={block: conv}", "train.stages=[{steps: 1}, {steps: 2, losses: {l1: {node: head}}}]")
    first, last = load_file(run / "stage1.safetensors"), load_file(run / "last.safetensors")
    assert torch.equal(first["node_polish.weight"], last["node_polish.weight"])
    assert not torch.equal(first["node_head.weight"], last["node_head.weight"])


def test_a_stage_whose_losses_reach_only_frozen_weights_is_left_out(fit, logged, stopped_at, assert_same_weights):
    early, frozen = "{steps: 4, losses: {l1: {node: head}}, freeze: [head]}", "{steps: 3, freeze: [polish]}"
    polish, stages = "nodes.polish={block: conv}", f"train.stages=[{early}, {{steps: 7, freeze: [head]}}, {frozen}]"
    with stopped_at(6):
        fit(polish, stages)
    run = fit(polish, stages, resume=True)
    assert logged(run)[-1]["step"] == 7
    assert_same_weights(run, fit(polish, "train.stages=[{steps: 7, freeze: [head]}]", run="alone"))
    with pytest.raises(LowlightError, match="no weights to train"):
        fit(polish, f"train.stages=[{early}, {frozen}]", run="idle")


@pytest.mark.parametrize(
    ("recipe", "overrides", "kept"),
    [("ablations/lumen/no_denoiser", [], [1, 3, 4, 6]), ("lumen", ["train.freeze=[toned]"], range(2, 11))],
)
def test_lumen_trains_either_of_its_halves(recipe, overrides, kept):
    asked, lengths = load_recipe(recipe, overrides), [stage.steps for stage in settings(recipe)]
    drop_idle_stages(asked, None)
    assert [stage.config.steps for stage in plan_stages(asked.train)] == [lengths[number - 1] for number in kept]


@pytest.fixture
def bright(tmp_path):
    """Three pairs whose inputs, unlike those of `scenes`, are above 0.5."""
    for index, picture in enumerate(np.random.default_rng(1).integers(150, 250, (3, 24, 24, 3), np.uint8)):
        for role in ("low", "high"):
            write_rgb(tmp_path / f"bright/{role}/{index}.png", picture)
    return tmp_path / "bright"


@pytest.mark.parametrize(("weights", "share"), [("null", 2 / 9), ("[1, 3]", 0.75), ("[0, 1]", 1), ("[1, 0]", 0)])
def test_several_folders_are_mixed_by_their_weights(tiny_recipe, scenes, bright, weights, share):
    config = load_recipe(tiny_recipe, ["train.batch=450", f"train.data_weights={weights}"]).train
    splits = load_splits([scenes, bright], config)
    assert [len(samples) for samples in splits.validation.values()] == [3, 1]
    batches = BatchLoader(splits, plan_stages(config)[0], Ranks(), torch.device("cpu"), 0)
    low, _ = batches.assemble(batches.fetch(0), 0)
    assert (low.mean((1, 2, 3)) > 0.5).float().mean() == pytest.approx(share, abs=0.05)


def test_the_command_takes_several_folders(cli, tiny_recipe, scenes, bright, tmp_path):
    command = ("train", tiny_recipe, "--data", scenes, "--data", bright, "-o", tmp_path / "run", "train.steps=1")
    status, said = cli(*command, "train.data_weights=[1, 2, 3]")
    assert status and "one weight for each of the 2 --data" in said
    status, said = cli(*command)
    assert not status and "training on 7 + 2 pairs" in said and "held_out_bright" in said


def test_a_scene_held_out_of_one_folder_is_not_trained_on_in_another(tiny_recipe, scenes, tmp_path):
    for file in scenes.rglob("*.png"):
        (copy := tmp_path / "again" / file.parent.name / f"x{file.name}").parent.mkdir(parents=True, exist_ok=True)
        copy.write_bytes(file.read_bytes())
    splits = load_splits([scenes, tmp_path / "again"], load_recipe(tiny_recipe).train)
    held_out = {sample.name.lstrip("x") for samples in splits.validation.values() for sample in samples}
    assert len(held_out) > 3
    assert not held_out & {sample.name.lstrip("x") for sample in splits.train}


def test_pairs_without_a_well_exposed_reference_train_alone(fit, scenes, tmp_path, assert_same_weights):
    for file in scenes.glob("low/*"):
        for role, divisor in (("low", 3), ("high", 1)):
            write_rgb(tmp_path / "night" / role / file.name, read_rgb(file) // divisor)
    synthetic = "train.augment.synthetic={share: 0.5}"
    assert_same_weights(fit(synthetic, data=tmp_path / "night"), fit(data=tmp_path / "night", run="plain"))
    with pytest.raises(LowlightError, match="need well-exposed photos"):
        fit(synthetic, data=tmp_path / "night" / "high", run="unpaired")
