import errno
import os
import shutil
import signal
import socket
import subprocess
import sys
from pathlib import Path

import pytest
import torch
from filelock import FileLock
from safetensors.torch import load_file
from torch.utils._python_dispatch import TorchDispatchMode

import lowlight
from lowlight import LowlightError
from lowlight.common.devices import tuned_convolutions
from lowlight.common.ranks import Ranks
from lowlight.losses import Objective
from lowlight.models import load_recipe
from lowlight.models.network import build_network
from lowlight.models.schema import Synthetic
from lowlight.training import train
from lowlight.training.batches import BatchLoader
from lowlight.training.dataset import load_splits
from lowlight.training.run_folder import RunFolder
from lowlight.training.schedules import LearningRate
from lowlight.training.stages import plan_stages
from lowlight.training.step import TrainStep
from lowlight.training.synthetic import LowLightDegradation

pytestmark = pytest.mark.usefixtures("no_plots")
CPU = torch.device("cpu")
SYNTHETIC = "train.augment.synthetic={share: 0.5}"


def test_learns_and_leaves_its_files(fit, logged, monkeypatch):
    monkeypatch.undo()
    run = fit("train.steps=60", "train.save_every=30", "train.optimizer.lr=1e-2")
    losses = [record["loss"] for record in logged(run) if "loss" in record]
    assert losses[-1] < losses[0] / 2
    assert {"best.safetensors", "curves.png", "samples.png", "tensorboard"} <= {file.name for file in run.iterdir()}
    assert load_recipe(run / "recipe.yaml").plain() == lowlight.create_model(run / "last.safetensors").recipe.plain()


KILLED = """
import os, signal, sys, torch
from lowlight.training import logs, trainer
torch.set_num_threads(int(sys.argv[1]))
logs.find_spec = lambda name: None
advance = trainer.TrainingLoop.advance
trainer.TrainingLoop.advance = lambda self: os.kill(os.getpid(), signal.SIGKILL) if self.step == 7 else advance(self)
trainer.train(*sys.argv[2:5], sys.argv[5:], device="cpu")
"""


def test_resumes_exactly_after_a_kill(fit, assert_same_weights, tiny_recipe, scenes, tmp_path, logged):
    changes = (SYNTHETIC, "train.log_every=1", "train.finish={share: 0.5, batch: 3, patch: [12, 20]}")
    arguments = [str(torch.get_num_threads()), tiny_recipe, scenes, tmp_path / "killed", *changes]
    assert subprocess.run([sys.executable, "-c", KILLED, *arguments], check=False).returncode == -signal.SIGKILL
    with (tmp_path / "killed" / "log.jsonl").open("a") as log:
        log.write('{"step": 8, "lo')
    whole, resumed = fit(*changes), fit(run="killed", resume=True)
    assert_same_weights(whole, resumed)
    assert [(r["step"], r.get("loss")) for r in logged(whole)] == [(r["step"], r.get("loss")) for r in logged(resumed)]


@pytest.mark.parametrize("failing_write", [1, 3, 4, 6])
def test_a_full_disk_keeps_the_last_checkpoint(fit, assert_same_weights, monkeypatch, failing_write):
    write, writes = Path.write_bytes, []

    def fill_up(path, content):
        writes.append(path)
        if len(writes) == failing_write:
            write(path, content[:100])
            raise OSError(errno.ENOSPC, "No space left on device")
        return write(path, content)

    whole = fit(run="whole")
    monkeypatch.setattr(Path, "write_bytes", fill_up)
    with pytest.raises(OSError, match="No space"):
        fit()
    assert failing_write == 1 or lowlight.create_model(whole.parent / "run" / "last.safetensors")
    assert_same_weights(whole, fit(resume=True))


def test_a_lasting_nan_stops_the_run(fit, tmp_path):
    calls = []

    @lowlight.register_loss("test_spoilt")
    class Spoilt(lowlight.Loss):
        def forward(self, image, target):
            calls.append(1)
            return image.mean() * (torch.nan if len(calls) == 2 or len(calls) > 10 else 0.0)

    with pytest.raises(LowlightError, match=r"step 15.*not been finite.*last good"):
        fit("train.losses.test_spoilt=1")
    assert lowlight.create_model(tmp_path / "run" / "last.safetensors")(torch.rand(1, 3, 8, 8)).isfinite().all()


def test_never_overwrites(fit, tmp_path, scenes):
    run = fit("train.steps=2")
    before = (run / "last.safetensors").read_bytes()
    with pytest.raises(LowlightError, match="--resume"):
        fit()
    with pytest.raises(LowlightError, match=r"differs in train\.seed"):
        fit("train.seed=5", resume=True)
    fewer = shutil.copytree(scenes, tmp_path / "fewer", ignore=shutil.ignore_patterns("3.png"))
    with pytest.raises(LowlightError, match="differs in the data"):
        fit(data=fewer, resume=True)
    with FileLock(run / ".lock"), pytest.raises(LowlightError, match="in use"):
        fit("train.steps=4", resume=True)
    with pytest.raises(LowlightError, match="not empty"):
        fit(run="fewer", resume=True)
    assert (run / "last.safetensors").read_bytes() == before


def test_bad_input_leaves_no_folder(fit, tmp_path, scenes):
    (tmp_path / "empty").mkdir()
    with pytest.raises(LowlightError, match="empty"):
        fit(data=tmp_path / "empty")
    with pytest.raises(LowlightError, match="no references"):
        fit(data=scenes / "low")
    with pytest.raises(LowlightError, match="did you mean 'l1'"):
        fit("train.losses.ll1=1")
    assert not (tmp_path / "run").exists()


def test_fine_tunes(fit, assert_same_weights):
    first = fit("train.steps=5", run="first")
    still = ("train.steps=1", "train.optimizer.lr=1e-9", "train.seed=3")
    assert_same_weights(first, fit(*still, start_from=first / "last.safetensors"), atol=1e-6)
    assert_same_weights(first, fit(*still, run="again", recipe=first / "last.safetensors"), atol=1e-6)


def test_says_what_it_trains_on_and_what_starts_fresh(fit, tiny_recipe, scenes, tmp_path, capsys):
    first = fit("train.steps=1", run="first") / "last.safetensors"
    train(tiny_recipe, scenes, tmp_path / "run", ["train.steps=1", "nodes.polish={block: conv}"], start_from=first)
    said = capsys.readouterr().err
    assert "training on 7 pairs; validating on 3 (held_out)" in said
    assert "start fresh: polish\n" in said
    train(tiny_recipe, scenes, tmp_path / "shrunk", ["train.steps=1"], start_from=tmp_path / "run/last.safetensors")
    assert "has no use for: polish\n" in capsys.readouterr().err


def test_grows_a_model_around_frozen_nodes(fit):
    first = fit("train.steps=5", run="first")
    grown = fit("nodes.polish={block: conv}", "train.freeze=[contrast]", start_from=first / "last.safetensors")
    before, after = (load_file(run / "last.safetensors") for run in (first, grown))
    assert after.keys() - before.keys() == {"node_polish.weight", "node_polish.bias"}
    assert {name for name in before if not torch.equal(before[name], after[name])} == {
        "node_head.weight",
        "node_head.bias",
    }
    with pytest.raises(LowlightError, match=r"node_contrast.* in the file, .* in the model"):
        fit("nodes.stem.channels=6", run="wider", start_from=grown / "last.safetensors")
    with pytest.raises(LowlightError, match="none of this recipe's nodes"):
        fit(run="another", start_from="eaanet", recipe="zero_dce")
    with pytest.raises(LowlightError, match="'contrast'"):
        fit("train.freeze=[contrats]", run="misspelt")


@pytest.mark.parametrize("step", [2, 7], ids=["before_a_save", "after_a_save"])
@pytest.mark.parametrize("folded", [False, True])
def test_a_fine_tuning_resumes_without_naming_its_start_again(
    fit, assert_same_weights, tiny_recipe, tmp_path, stopped_at, step, folded
):
    settings = ("nodes.stem={block: acb, channels: 4}", "train.freeze=[stem]", "train.steps=10")
    model, start = build_network(load_recipe(tiny_recipe, settings)), tmp_path / "start.safetensors"
    lowlight.save_checkpoint(lowlight.reparameterize(model) if folded else model, start)
    whole = fit(*settings, run="whole", start_from=start)
    with stopped_at(step):
        fit(*settings, start_from=start)
    if step > 5:
        start.unlink()
    assert_same_weights(whole, fit(resume=True))


@pytest.mark.parametrize("recipe", ["zero_dce", "lumen"])
def test_trains_without_pairs(fit, scenes, logged, recipe):
    short = ("train.steps=2", "train.batch=2", "train.patch=32", "train.finish=null", "train.validation=0.2")
    assert logged(fit(*short, recipe=recipe, data=scenes / "high"))[-1]["held_out/images"] == 2


def test_spawned_workers_give_the_same_samples(fit, assert_same_weights):
    resident = fit("train.steps=6", run="resident")
    assert_same_weights(resident, fit("train.steps=6", "train.memory_gb=0", "train.workers=0", run="read"))
    assert_same_weights(resident, fit("train.steps=6", "train.memory_gb=0", "train.workers=1", run="spawned"))


def test_accumulating_equals_a_larger_batch(fit, assert_same_weights):
    assert_same_weights(fit("train.batch=4", run="whole"), fit("train.accumulate=2"), atol=1e-4)


RANK = """
import os, signal, sys, torch, lowlight
from safetensors.torch import save_file
from lowlight.blocks.statistics import Recorder, statistics_from
from lowlight.training import logs, trainer
logs.find_spec = lambda name: None
torch.distributed.init_process_group("gloo")
rank, run, (recipe, data, out) = torch.distributed.get_rank(), trainer.TrainingLoop.run, sys.argv[1:]
trainer.train(recipe, data, f"{out}/two", device="cpu")
trainer.train(recipe, data, f"{out}/ddp", ["train.graph=false"], device="cpu")

@lowlight.register_loss("scaled")
class Scaled(lowlight.Loss):
    def __init__(self):
        super().__init__()
        self.scale = torch.nn.Parameter(torch.ones(()) + rank)
        self.offset, self.unused = (torch.nn.Parameter(torch.ones(())) for _ in range(2))
        self.register_buffer("seen", torch.zeros(()))

    def forward(self, image, target):
        self.seen += target.mean() * self.training
        return (self.scale * image - target).abs().mean() + (self.offset if rank else 0)

def at_this_ranks_depth(training, show):
    model = training.train_step.model
    model.node("contrast").threshold = [1.0, 1e-12][rank]
    with statistics_from(Recorder()) as recorder:
        run(training, show)
    weights = {name: tensor.contiguous() for name, tensor in model.state_dict().items()}
    weights |= training.train_step.objective.learnt_state()
    assert training.train_step.objective.learnt_parameters()["scaled.unused"].grad is None
    save_file(weights | {"depth": recorder.depths[0]}, f"{out}/rank{rank}")

trainer.TrainingLoop.run = at_this_ranks_depth
trainer.train(recipe, data, f"{out}/depths", ["train.accumulate=2", "train.losses.scaled=1"], device="cpu")

def interrupted_on_one_rank(training):
    advance(training)
    if rank == 1 and training.step == 3:
        signal.raise_signal(signal.SIGINT)

signal.signal(signal.SIGINT, signal.default_int_handler)
advance = trainer.TrainingLoop.advance
trainer.TrainingLoop.run, trainer.TrainingLoop.advance = run, interrupted_on_one_rank
try:
    trainer.train(recipe, data, f"{out}/stopped", device="cpu")
except KeyboardInterrupt:
    pass
torch.distributed.barrier()
os._exit(0)  # Gloo's threads now and then abort an interpreter that is shutting down
"""


def test_two_ranks(fit, assert_same_weights, tiny_recipe, scenes, tmp_path, logged):
    with socket.create_server(("127.0.0.1", 0)) as free:
        port = free.getsockname()[1]
    (tmp_path / "rank.py").write_text(RANK)
    torchrun = [sys.executable, "-m", "torch.distributed.run", "--nproc-per-node=2", "--master-addr=127.0.0.1"]
    command = [*torchrun, f"--master-port={port}", tmp_path / "rank.py", tiny_recipe, scenes, tmp_path]
    subprocess.run(command, check=True, timeout=600, env=os.environ | {"GLOO_SOCKET_IFNAME": "lo"})
    assert logged(tmp_path / "two")[-1]["held_out/images"] == 3
    assert_same_weights(tmp_path / "two", fit("train.batch=4"), atol=1e-4)
    assert_same_weights(tmp_path / "two", tmp_path / "ddp", atol=1e-6)

    first, second = load_file(tmp_path / "rank0"), load_file(tmp_path / "rank1")
    assert (first.pop("depth").tolist(), second.pop("depth").tolist()) == ([3, 3], [6, 6])
    torch.testing.assert_close(first, second, atol=0, rtol=0)
    assert first["scaled.scale"] != 1 and first["scaled.offset"] < 1

    assert RunFolder(tmp_path / "stopped").step_reached() == 3
    with pytest.raises(LowlightError, match="differs in the number of ranks"):
        fit(run="stopped", resume=True)


@pytest.mark.parametrize("name", ["msf_aca", "eaanet", "zero_dce", "lumen"])
@pytest.mark.parametrize("precision", ["float32", "bfloat16", "float16"])
def test_flat_crops_give_finite_gradients(name, precision):
    model = lowlight.create_model(name)
    terms = {key: term for key, term in model.recipe.train.losses.items() if key != "perceptual"}
    objective = Objective(terms)
    crops = torch.tensor([0.0, 1.0, 0.3])[:, None, None, None].expand(3, 3, 16, 16)
    with torch.autocast("cpu", getattr(torch, precision), enabled=precision != "float32"):
        output, nodes = model.trace(crops, objective.nodes)
        loss, _ = objective(output, crops, crops.flip(0), nodes)
    loss.backward()
    assert loss.isfinite()
    assert [key for key, weight in model.named_parameters() if not weight.grad.isfinite().all()] == []


@pytest.mark.parametrize("precision", ["bfloat16", "float16"])
def test_mixed_precision_resumes_exactly(fit, assert_same_weights, precision):
    settings = (f"train.precision={precision}", "train.schedule.shape=constant")
    fit(*settings, "train.steps=5")
    assert_same_weights(fit("train.steps=10", resume=True), fit(*settings, "train.steps=10", run="whole"))


def assert_capturable(work, update_op=torch.ops.aten._fused_adamw_.tensor_lr):
    """A CUDA graph refuses to read a value, a shape that depends on values, and a tensor made of the host's numbers."""
    seen = set()

    class Watch(TorchDispatchMode):
        def __torch_dispatch__(self, op, types, args=(), kwargs=None):
            # Indexing counts as a shape that depends on values, but is one only with a mask.
            if op != torch.ops.aten.index.Tensor or any(i is not None and i.dtype == torch.bool for i in args[1]):
                seen.add(op)
            return op(*args, **(kwargs or {}))

    with Watch():
        work()  # as before a capture, an eager step makes the optimiser's state and the plan for the weights
        seen.clear()
        work()
    assert update_op in seen
    assert torch.ops.aten.lift_fresh.default not in seen
    assert [op for op in seen if {torch.Tag.data_dependent_output, torch.Tag.dynamic_output_shape} & {*op.tags}] == []


@pytest.mark.parametrize("name", ["msf_aca", "eaanet", "zero_dce", "lumen"])
def test_a_step_does_nothing_that_a_cuda_graph_refuses(name):
    model = lowlight.create_model(name)
    config, degrade = model.recipe.train, LowLightDegradation(Synthetic(spotlit=0.3))
    objective = Objective({key: term for key, term in config.losses.items() if key != "perceptual"})
    train_step, photos = TrainStep(model, objective, config, CPU, Ranks()), torch.rand(2, 3, 16, 16)
    assert_capturable(lambda: train_step.update(*degrade(photos)))


@pytest.mark.parametrize(
    ("optimizer", "update_op"),
    [
        ("name: sgd, momentum: 0.9", torch.ops.aten._fused_sgd_.tensor_lr),
        ("name: soap, weight_decay: 0.1", torch.ops.aten.baddbmm_.default),
    ],
    ids=["sgd", "soap"],
)
def test_nor_does_a_step_with_groups_mixup_and_a_teacher(tiny_recipe, scenes, optimizer, update_op):
    settings = [
        f"train.optimizer={{{optimizer}, groups: [{{match: stem, lr_scale: 2}}]}}",
        "train.augment.whole_overview=true",
        "train.losses={l1: {through: stem}, distillation: {teacher: lumen}}",
        "train.mixup={}",
        "train.augment.overlays={black: 0.5, white: 0.5, lamps: 0.5, captions: 0.5}",
    ]
    recipe = load_recipe(tiny_recipe, settings)
    train_step = TrainStep(build_network(recipe), Objective(recipe.train.losses), recipe.train, CPU, Ranks())
    batches = BatchLoader(load_splits(scenes, recipe.train), plan_stages(recipe.train)[0], Ranks(), CPU, 0)
    fetched = batches.fetch(0)
    assert_capturable(lambda: train_step.update(*batches.assemble(fetched, 0)), update_op)


def test_tuning_convolutions_leaves_the_callers_other_flags(monkeypatch):
    cudnn = torch.backends.cudnn
    monkeypatch.setattr(cudnn, "deterministic", True)
    with tuned_convolutions():
        assert cudnn.benchmark and cudnn.deterministic
    assert not cudnn.benchmark


def test_schedule_and_average(tiny_recipe):
    config = load_recipe(tiny_recipe, ["train.steps=100", "train.schedule.warmup=0.1", "train.ema=0.05"]).train
    rates = list(map(LearningRate(config), range(100)))
    assert rates.index(max(rates)) == 9
    assert rates[-1] == pytest.approx(0.01 * config.optimizer.lr, rel=0.05)

    train_step = TrainStep(lowlight.create_model(tiny_recipe), Objective(config.losses), config, CPU, Ranks())
    before = train_step.weights[0].detach().clone()
    train_step.prepare(50)
    train_step.update(torch.rand(2, 3, 8, 8), torch.rand(2, 3, 8, 8))
    assert not torch.equal(before, train_step.weights[0])
    torch.testing.assert_close(next(train_step.average().parameters()), 0.05 * before + 0.95 * train_step.weights[0])
