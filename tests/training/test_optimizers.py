import math
from copy import deepcopy

import pytest
import torch
from torch.optim import lr_scheduler

from lowlight import LowlightError
from lowlight.common.ranks import Ranks
from lowlight.losses import Objective
from lowlight.models import load_recipe
from lowlight.models.network import build_network
from lowlight.models.schema.train import Optimizer
from lowlight.training import register_optimizer, register_schedule
from lowlight.training.batches import BatchLoader
from lowlight.training.dataset import load_splits
from lowlight.training.optimizers import OPTIMIZERS, GuardedOptimizer
from lowlight.training.schedules import SCHEDULES, LearningRate
from lowlight.training.stages import plan_stages
from lowlight.training.step import TrainStep

pytestmark = pytest.mark.usefixtures("no_plots")
CPU = torch.device("cpu")
LOW, HIGH = torch.rand(2, 2, 3, 8, 8, generator=torch.Generator().manual_seed(0))


@pytest.fixture
def config(tiny_recipe):
    return lambda *settings: load_recipe(tiny_recipe, [f"train.{setting}" for setting in settings]).train


@pytest.fixture
def make_step(tiny_recipe, config):
    def make(*settings):
        torch.manual_seed(0)
        chosen = config("schedule.name=constant", "clip=null", *settings)
        return TrainStep(build_network(load_recipe(tiny_recipe)), Objective(chosen.losses), chosen, CPU, Ranks())

    return make


def take_steps(train_step, count, high=HIGH):
    for _ in range(count):
        train_step.prepare(0)
        train_step.update(LOW, high)
    return [weight.detach().clone() for weight in train_step.weights]


@pytest.mark.parametrize("name", sorted(OPTIMIZERS))
def test_an_optimizer_is_pytorchs_resumes_and_survives_a_nan(make_step, name):
    options = {"momentum": 0.9} if name in ("sgd", "rmsprop") else {}
    settings = [
        "losses={mse: 1}",
        f"optimizer.name={name}",
        *(f"optimizer.{key}={value}" for key, value in options.items()),
    ]
    ours = make_step(*settings)
    model = deepcopy(ours.model)
    plain = OPTIMIZERS[name](model.parameters(), lr=1e-3, **options, **{"weight_decay": 0.0} if name == "adamw" else {})
    for _ in range(2):
        if name == "soap":
            plain.update_bases(0)
        plain.zero_grad()
        (model(LOW) - HIGH).square().mean().backward()
        plain.step()
    torch.testing.assert_close(take_steps(ours, 2), list(model.parameters()), atol=1e-5, rtol=0)

    resumed, (tensors, header) = make_step(*settings), ours.state()
    resumed.restore({key: tensor.clone().contiguous() for key, tensor in tensors.items()}, header)
    before = take_steps(ours, 1)
    torch.testing.assert_close(take_steps(resumed, 1), before, atol=0, rtol=0)
    torch.testing.assert_close(take_steps(ours, 1, HIGH * torch.nan), before, atol=0, rtol=0)


def test_sgd_recovers_from_a_nan_in_its_first_step(make_step):
    spoilt, clean = (make_step("optimizer={name: SGD, momentum: 0.9}", "losses={mse: 1}") for _ in range(2))
    take_steps(spoilt, 1, HIGH * torch.nan)
    torch.testing.assert_close(take_steps(spoilt, 2), take_steps(clean, 2), atol=0, rtol=0)


def test_groups_have_their_own_rates_and_options(make_step):
    groups = "[{match: stem, lr_scale: 0.5}, {match: ['*.bias'], weight_decay: 0}]"
    train_step = make_step(f"optimizer={{name: sgd, lr: 0.1, weight_decay: 1.0, groups: {groups}}}")
    before, after = take_steps(train_step, 0), take_steps(train_step, 1)
    for (name, weight), old, new in zip(train_step.model.named_parameters(), before, after, strict=True):
        rate, decay = (0.05, 1) if "stem" in name else (0.1, 0 if name.endswith(".bias") else 1)
        torch.testing.assert_close(new, old - rate * (weight.grad + decay * old))


@pytest.mark.parametrize(
    ("setting", "message"),
    [
        ("optimizer.name=adamv", "did you mean 'adam"),
        ("optimizer.lrr=1", "train.optimizer: .*did you mean 'lr'"),
        ("optimizer={name: sgd, momentum: high}", "momentum: expected a value like 0"),
        ("optimizer={name: sgd, momentum: -1}", "Invalid momentum"),
        ("optimizer.groups=[{match: setm.weight}]", "group 1: .*did you mean 'stem.weight'"),
        ("schedule.name=step_lr", "train.schedule: needs the option 'step_size'"),
        ("schedule.warmpu=0.1", "did you mean 'warmup'"),
        ("schedule={name: linear_lr, cycles: [{steps: 1}]}", "cycles are for the cosine"),
        ("schedule={name: step_lr, step_size: 0}", "train.schedule: .*by zero"),
        ("optimizer.groups=[{match: stem, betas: [0.9, 2.0]}]", "train.optimizer: Invalid beta"),
    ],
)
def test_mistakes_are_named(make_step, setting, message):
    with pytest.raises(LowlightError, match=message):
        make_step(setting)


@pytest.mark.parametrize(
    ("schedule", "make"),
    [
        ("{name: StepLR, step_size: 6, gamma: 0.5}", lambda sgd: lr_scheduler.StepLR(sgd, 6, 0.5)),
        ("{name: multi_step_lr, milestones: [3, 9]}", lambda sgd: lr_scheduler.MultiStepLR(sgd, [3, 9])),
        ("{name: one_cycle_lr}", lambda sgd: lr_scheduler.OneCycleLR(sgd, 1e-3, 20)),
        (
            "{final: 0, cycles: [{steps: 1}, {steps: 3}]}",
            lambda sgd: lr_scheduler.CosineAnnealingWarmRestarts(sgd, 5, 3),
        ),
    ],
)
def test_a_schedule_is_pytorchs_from_any_step(config, schedule, make):
    sgd = torch.optim.SGD([torch.zeros(1)], 1e-3)
    scheduler, expected = make(sgd), []
    for _ in range(20):
        expected.append(sgd.param_groups[0]["lr"])
        sgd.step()
        scheduler.step()
    rate = LearningRate(config(f"schedule={schedule}"))
    assert [rate(step) for step in (13, *range(20))] == pytest.approx([expected[13], *expected])


def test_retinexformers_rates(config):
    cycles = "[{steps: 46000, final: 1.5}, {steps: 104000, final: 0.005}]"
    rate = LearningRate(config("steps=150000", "optimizer.lr=2e-4", f"schedule.cycles={cycles}"))
    expected = [2e-4, 2.5e-4, 3e-4, 2e-4, 1.005e-4, 1e-6]
    assert [rate(step) for step in (0, 23000, 45999, 46000, 98000, 149999)] == pytest.approx(expected, rel=1e-5)


def test_a_plugins_optimizer_and_schedule_resume_exactly(fit, stopped_at, assert_same_weights, logged, request):
    request.addfinalizer(lambda: (OPTIMIZERS.pop("signs"), SCHEDULES.pop("root")))

    @register_optimizer("signs")
    class Signs(torch.optim.Optimizer):
        def __init__(self, params, lr, keep=0.5):
            super().__init__(params, {"lr": lr, "keep": keep, "count": 0})

        def step(self):
            for group in self.param_groups:
                group["count"] += 1
                for weight in group["params"]:
                    state = self.state[weight]
                    state["mean"] = group["keep"] * state.get("mean", 0) + weight.grad
                    state["seen"] = state.get("seen", 0) + 1
                    weight -= group["lr"] * state["mean"].sign() / (group["count"] + state["seen"])

    @register_schedule("root")
    def root(optimizer, offset):
        return lr_scheduler.LambdaLR(optimizer, lambda step: (step + offset) ** -0.5)

    settings = ("train.steps=7", "train.optimizer={name: signs, keep: 0.9}", "train.schedule={name: root, offset: 2}")
    with stopped_at(6):
        fit(*settings)
    assert_same_weights(fit(resume=True), whole := fit(*settings, run="whole"))
    assert logged(whole)[0]["lr"] == pytest.approx(1e-3 / math.sqrt(6))
    with pytest.raises(LowlightError, match="'sgd' is taken"):
        register_optimizer("sgd")(Signs)


PROGRESSIVE = "progressive=[{steps: 100, batch: 4, patch: 8}, {steps: 300, patch: [12, 20]}]"


def test_patches_grow_until_a_size_is_forced(config):
    (stage,) = plan_stages(config(PROGRESSIVE, "finish={share: 0.1, batch: 1, patch: 30}"))
    assert stage.sizes(0) == {(4, (8, 8)): 5, (2, (12, 20)): 13, (1, (30, 30)): 2}
    assert [stage.size(step)[0] for step in range(20)] == [4] * 5 + [2] * 13 + [1] * 2
    assert plan_stages(config(PROGRESSIVE, "batch=3", "patch=9"))[0].sizes(0) == {(3, (9, 9)): 20}


def test_mixup_blends_inputs_and_references_alike(config, scenes):
    splits, mixed = load_splits(scenes, config()), 0
    plain, mixing = (
        BatchLoader(splits, plan_stages(config("batch=4", f"mixup={mixup}"))[0], Ranks(), CPU, 0)
        for mixup in ("null", "{alpha: 1.2, chance: 0.5}")
    )
    for step in range(20):
        *_, kept, partners = fetched = mixing.fetch(step)
        for pure, blend in zip(plain.assemble(plain.fetch(step), step), mixing.assemble(fetched, step), strict=True):
            torch.testing.assert_close(blend, kept * pure + (1 - kept) * pure[partners])
        mixed += kept < 1
    assert 5 <= mixed <= 15


def test_all_of_it_resumes_exactly(fit, stopped_at, assert_same_weights):
    settings = [
        "steps=8",
        PROGRESSIVE,
        "mixup={}",
        "optimizer.name=nadam",
        "schedule={name: exponential_lr, gamma: 0.9}",
    ]
    settings = [f"train.{setting}" for setting in settings]
    with stopped_at(6):
        fit(*settings)
    assert_same_weights(fit(resume=True), fit(*settings, run="whole"))


@pytest.mark.parametrize("options", [{}, {"momentum": 0.5, "dampening": 0.1}], ids=["fused", "plain"])
@pytest.mark.parametrize(("clip", "length"), [(0.5, 0.5), (50, 13), (None, 13)])
def test_gradients_are_clipped_by_their_joint_norm(options, clip, length):
    weights = {"a": torch.zeros(2, requires_grad=True), "b": torch.zeros(1, requires_grad=True)}
    weights["a"].grad, weights["b"].grad = torch.tensor([3.0, 4.0]), torch.tensor([12.0])
    guarded = GuardedOptimizer(Optimizer(name="sgd", lr=1, **options), weights, torch.device("cpu"))
    with torch.no_grad():
        assert guarded.step(clip) == 0
    torch.testing.assert_close(torch.cat([*weights.values()]), -torch.tensor([3, 4, 12]) * length / 13)
