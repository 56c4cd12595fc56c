import csv
import json
from pathlib import Path
from statistics import fmean, stdev

import numpy as np
import pytest
from typer.testing import CliRunner

from lowlight import LowlightError
from lowlight.cli.app import app
from lowlight.data import find_samples
from lowlight.evaluation import evaluate
from lowlight.media.photos import write_rgb
from lowlight.training import ablation, ablation_measures, trainer
from lowlight.training.ablation import ablate

RECIPE = """
params: {width: 4, threshold: null}
nodes:
  theta: {block: conv, channels: $width}
  contrast: {block: aiceb, from: [theta, theta], steps: 5, threshold: $threshold}
  output: {block: conv, channels: 3}
train: {steps: 4, save_every: 2, batch: 2, patch: 16, validation: 0.25, workers: 0}
"""
PLUGIN = """
import lowlight, torch

@lowlight.register_block("ablation_test_scale")
class Scale(lowlight.Block):
    def __init__(self, in_channels, factor=1.0):
        super().__init__(in_channels, reach=0)
        self.factor = factor

    def forward(self, x):
        return x * self.factor * self.factor
"""


@pytest.fixture(autouse=True)
def workspace(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setattr(ablation_measures, "SIZE", (24, 32))
    monkeypatch.setattr(trainer.Logs, "pictures", lambda *_: None)
    for number in range(10):
        split = tmp_path / "data" / ("train" if number < 8 else "test")
        high = np.random.default_rng(number).integers(0, 256, (24, 32, 3), np.uint8)
        write_rgb(split / f"high/{number}.png", high)
        write_rgb(split / f"low/{number}.png", high // 4)
    (tmp_path / "tiny.yaml").write_text(RECIPE)


def command(*words):
    return CliRunner().invoke(app, ["ablate", "--data", "data", *words], catch_exceptions=False)


def test_the_table_holds_what_was_measured(tmp_path):
    result = command("tiny.yaml", "-o", "out", "--seeds", "2", "--vary", "params.threshold=null,1", "--score", "data")
    fixed, adaptive = csv.DictReader((tmp_path / "out/table.csv").read_text().splitlines())
    assert (fixed["Variant"], adaptive["Variant"]) == ("tiny threshold=null", "tiny threshold=1")
    assert (fixed["Depth"], adaptive["Depth"]) == ("5.0", "3.0")

    runs = sorted(tmp_path.glob("out/tiny_threshold=null/seed*/last.safetensors"))
    psnr = [evaluate(run, find_samples("data", "test")).means["psnr"] for run in runs]
    assert psnr[0] != psnr[1]
    assert (fixed["data PSNR"], fixed["data PSNR SD"]) == (f"{fmean(psnr):.2f}", f"{stdev(psnr):.2f}")
    assert list(fixed)[2:6] == ["held_out PSNR", "held_out PSNR SD", "held_out SSIM", "held_out SSIM SD"]
    assert f"{fmean(psnr):.2f} ± {stdev(psnr):.2f}" in result.stdout
    assert rf"{fmean(psnr):.2f} $\pm$ {stdev(psnr):.2f}" in (tmp_path / "out/table.tex").read_text()
    assert result.stdout.strip() == (tmp_path / "out/table.md").read_text().strip()


def test_costs_are_the_folded_models(tmp_path):
    (tmp_path / "acb.yaml").write_text("nodes: {output: {block: acb}}\n" + RECIPE.splitlines()[-1])
    (record,) = ablate(["acb.yaml"], "data", "out", seeds=1).results["acb"]
    assert (record["parameters"], record["macs"], record["depths"]) == (3 * 3 * 9 + 3, 3 * 3 * 9 * 24 * 32, [])
    assert record["milliseconds"] > 0


def test_an_interrupted_ablation_goes_on_where_it_stopped(monkeypatch):
    whole = ablate(["tiny.yaml"], "data", "whole", seeds=2).results["tiny"]
    steps, advance = [], trainer.Training.advance

    def counted(training):
        steps.append(training.step)
        if len(steps) == 7:
            raise KeyboardInterrupt
        advance(training)

    monkeypatch.setattr(trainer.Training, "advance", counted)
    with pytest.raises(KeyboardInterrupt):
        ablate(["tiny.yaml"], "data", "out", seeds=2)
    resumed = ablate(["tiny.yaml"], "data", "out", seeds=2).results["tiny"]
    assert steps == [0, 1, 2, 3, 0, 1, 2, 2, 3]
    assert [record["scores"] for record in resumed] == [record["scores"] for record in whole]

    monkeypatch.setattr(ablation, "train", None)  # more sets to score on need no more training
    rescored = ablate(["tiny.yaml"], "data", "out", seeds=2, score=[Path("data")]).results["tiny"]
    assert list(rescored[0]["scores"]) == ["held_out", "data"]


def test_runs_of_other_settings_are_not_passed_off_as_these(tmp_path):
    ablate(["tiny.yaml"], "data", "out", ["train.batch=1"], seeds=1)
    with pytest.raises(LowlightError, match=r"differs in train\.batch"):
        ablate(["tiny.yaml"], "data", "out", seeds=1)
    with pytest.raises(LowlightError, match="4 steps, not 8"):
        ablate(["tiny.yaml"], "data", "out", ["train.batch=1", "train.steps=8"], seeds=1)


def test_parallel_runs_equal_serial_ones_and_survive_a_failure(tmp_path):
    (tmp_path / "plugin.py").write_text(PLUGIN)
    (tmp_path / "mine.yaml").write_text("extends: tiny.yaml\nnodes: {scale: {block: ablation_test_scale}}")
    words = ["mine.yaml", "--plugin", "plugin.py", "--seeds", "1", "--vary", "nodes.scale.factor=1e30,1"]
    psnr = []
    for jobs in ("1", "2"):
        with pytest.raises(LowlightError, match=r"factor=1e\+30, seed 0: .*not .*finite"):
            command(*words, "-o", jobs, "--jobs", jobs)
        failed, (record,) = json.loads((tmp_path / jobs / "results.json").read_text())["variants"].values()
        assert failed == []
        assert "n/a" in (tmp_path / jobs / "table.md").read_text()
        psnr.append(record["scores"]["held_out"]["psnr"])
    assert psnr[0] == pytest.approx(psnr[1], abs=1e-3)


@pytest.mark.parametrize(
    ("words", "message"),
    [
        (["--vary", "params.widht=2,4"], "did you mean 'width'"),
        (["--vary", "params.width"], "lists no values"),
        (["--vary", "params.width=4,0"], "tiny width=0: .*positive"),
        (["--vary", "params.width=4,4"], "share the folder"),
        (["--vary", "train.validation=0.25,0.5"], "could not be compared"),
        (["train.losses.l2=1"], "unknown loss 'l2'"),
        (["train.validation=0"], "no held-out pairs"),
        (["--score", "data/test/low"], "no references"),
        (["--score", "data/train"], "train on its files"),
        (["--seeds", "0"], "at least 1"),
        (["data"], "holds no recipes"),
        (["-o", "data"], "not empty"),
    ],
)
def test_mistakes_are_refused_before_any_training(tmp_path, words, message):
    with pytest.raises(LowlightError, match=message):
        command("tiny.yaml", "-o", "out", *words)
    assert not (tmp_path / "out").exists()
