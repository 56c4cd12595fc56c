"""What an ablation records of a trained model: scores, stopping depth and cost."""

import hashlib
import json
import time
from collections.abc import Mapping, Sequence
from statistics import fmean
from typing import Any

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from ..blocks import reparameterize
from ..blocks.statistics import Recorder, statistics_from
from ..common.files import write_text
from ..data import Sample
from ..evaluation import evaluate
from ..kernels import Trace
from ..media.photos import read_rgb
from ..models import Network, create_model
from ..models.summary import summarize
from .dataset import as_batch
from .run_folder import RunFolder

SIZE = (400, 600)
TIMED_PICTURES = 4
TIMED_REPEATS = 3


def score_run(run: RunFolder, sets: Mapping[str, Sequence[Sample]], device: torch.device) -> dict[str, Any]:
    """{"scores": {set: {metric: mean}}, "depths": [of each image of the first set]}, kept in the run's folder.

    These are the last weights. The best were chosen on validation, which would flatter their score on it.
    """
    if record := stored_scores(run, sets):
        return record
    model = create_model(run.last)
    scores = {name: evaluate(model, samples, device=device).means for name, samples in sets.items()}
    record = {"scores": scores, "depths": _depths(model, next(iter(sets.values())), device), "of": _digest(run, sets)}
    write_text(run.path / "scores.json", json.dumps(record, indent=1))
    return record


def stored_scores(run: RunFolder, sets: Mapping[str, Sequence[Sample]]) -> dict[str, Any] | None:
    path = run.path / "scores.json"
    record = json.loads(path.read_bytes()) if path.exists() and run.last.exists() else None
    return record if record and record["of"] == _digest(run, sets) else None


def pictures_to_time(samples: Sequence[Sample], device: torch.device) -> list[Tensor]:
    chosen = np.unique(np.linspace(0, len(samples) - 1, TIMED_PICTURES).astype(int))
    return [_picture(samples[index], device) for index in chosen]


@torch.no_grad()
def cost(run: RunFolder, pictures: Sequence[Tensor]) -> dict[str, float]:
    """Of the folded model at SIZE. Time is taken on real pictures because an adaptive model's depends on them."""
    device = pictures[0].device
    model: Any = reparameterize(create_model(run.last)).to(device)

    def seconds(picture: Tensor) -> float:
        start = time.perf_counter()
        model(picture)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    return {
        "parameters": sum(parameter.numel() for parameter in model.parameters()),
        "macs": sum(node.macs for node in summarize(model, *SIZE)),
        "milliseconds": 1000 * fmean(min(seconds(picture) for _ in range(TIMED_REPEATS)) for picture in pictures),
    }


@torch.no_grad()
def _depths(model: Network, samples: Sequence[Sample], device: torch.device) -> list[int]:
    """The steps that each image takes, summed over the model's loops. Empty if it has none."""
    folded, depths = reparameterize(model).to(device), []
    for sample in samples:
        with statistics_from(Recorder()) as recorder:
            folded(_picture(sample, device))
        loops = [int(answer.depth) for answer in recorder.answers if isinstance(answer, Trace)]
        if not loops:
            break
        depths.append(sum(loops))
    return depths


def _picture(sample: Sample, device: torch.device) -> Tensor:
    return F.interpolate(as_batch(read_rgb(sample.low)).to(device), SIZE, mode="area").contiguous()


def _digest(run: RunFolder, sets: Mapping[str, Sequence[Sample]]) -> str:
    files = {
        name: [(s.name, path.stat().st_size) for s in samples for path in (s.low, s.high) if path]
        for name, samples in sets.items()
    }
    return hashlib.sha256(ascii(files).encode() + run.last.read_bytes()).hexdigest()
