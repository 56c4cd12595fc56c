"""Sets a run up, and takes it from step to step."""

import math
import sys
import time
from collections.abc import Sequence
from contextlib import ExitStack, closing
from pathlib import Path
from typing import Any

import numpy as np
import torch
from rich.console import Console
from rich.progress import MofNCompleteColumn, Progress
from torch import Tensor, nn

from ..blocks import reparameterize
from ..common.devices import choose_device, tuned_convolutions
from ..common.errors import LowlightError
from ..common.ranks import Ranks, joined_ranks
from ..losses import Objective
from ..models import Network, Recipe, find_recipe, save_checkpoint
from ..models.checkpoint import load_weights, read_tensors, write_tensors
from ..models.network import build_network
from ..models.zoo import checkpoint_path, trained_weights
from .batches import Batches
from .dataset import Splits, load_splits
from .feeds import batch_and_patch
from .learner import Learner, learning_rate
from .logs import Logs
from .replay import Replay
from .run_folder import RunFolder
from .validation import Validator

# float16's loss scale may need some 16 skipped updates to find its level.
MOST_SKIPPED = 25
_SHOWN = ("psnr", "ssim", "loss")


def train(
    recipe: str | Path,
    data: str | Path,
    run: str | Path,
    overrides: Sequence[str] = (),
    *,
    resume: bool = False,
    start_from: str | Path | None = None,
    photos: Sequence[str | Path] = (),
    validation: Sequence[str | Path] = (),
    device: str | torch.device | None = None,
    progress: bool = True,
) -> dict[str, float]:
    """Train `recipe` on `data` into the folder `run`, and return the last validation record.

    `start_from` names weights to fine-tune, as does a `recipe` that is a checkpoint. `photos` are more folders
    to make synthetic pairs from, and `validation` more folders to validate on.
    """
    folder, device = RunFolder(Path(run)), choose_device(device)
    stored = folder.stored(resume)
    overrides = [*(stored["overrides"] if stored else ()), *overrides]
    resolved = find_recipe(recipe, overrides)
    config = resolved.train
    if start_from:
        start: Path | None = checkpoint_path(start_from) or trained_weights(start_from)
    else:
        start = folder.start(stored) or checkpoint_path(recipe)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(tuned_convolutions())
        ranks = stack.enter_context(joined_ranks("nccl" if device.type == "cuda" else "gloo"))
        model, fresh = _initial_model(resolved, start)
        objective = Objective(config.losses)
        for node in objective.nodes:
            model.node(node)  # a misspelt name is refused before anything is read or written
        splits = load_splits(Path(data), config, [Path(p) for p in photos], [Path(v) for v in validation])
        if objective.needs_reference and splits.train[0].high is None and not splits.photos:
            raise LowlightError(f"{data} has no references, which these losses need; `zero_dce` trains without")
        if stored:
            folder.check_same(stored, resolved, splits.digest())
        training = Training(Learner(model, objective, config, device, ranks), splits, folder, ranks)
        ranks.total(torch.zeros(1, device=device))  # every rank has looked at the folder before it changes
        if ranks.rank == 0:
            stack.enter_context(folder.claimed(resolved, overrides, start, splits.digest()))
            training.logs = stack.enter_context(closing(Logs(folder.path, training.step)))
            if progress:
                print(splits.summary(), file=sys.stderr)
                if fresh:
                    print(f"{start} lacks these nodes, which start fresh: {', '.join(fresh)}", file=sys.stderr)
        training.run(show=progress and ranks.rank == 0)
    return training.validated


def _initial_model(recipe: Recipe, start: Path | None) -> tuple[Network, list[str]]:
    """Also the nodes that have weights, but none in `start`."""
    torch.manual_seed(recipe.train.seed)
    model: Any = build_network(recipe)
    fresh = []
    if start is not None:
        tensors, header = read_tensors(start)
        model = reparameterize(model) if header.get("folded") else model
        stored = {name.partition(".")[0] for name in tensors}
        for step in model.steps:
            own = model.node(step.name).state_dict(prefix=f"{step.attribute}.")
            if own and step.attribute not in stored:
                fresh.append(step.name)
                tensors |= own
        load_weights(model, tensors)
    elif recipe.train.init_std is not None:
        for name, weight in model.named_parameters():
            if weight.ndim > 1:
                nn.init.normal_(weight, std=recipe.train.init_std)
            elif name.endswith("bias"):
                nn.init.zeros_(weight)
    for block in model.upstream(recipe.train.freeze):
        block.requires_grad_(False)
    return model, fresh


class Training:
    """A run in progress. It starts from the folder's saved state, if there is one."""

    def __init__(self, learner: Learner, splits: Splits, folder: RunFolder, ranks: Ranks) -> None:
        self.learner, self.folder, self.ranks, self.config = learner, folder, ranks, learner.config
        self.step = 0
        self.best: float | None = None
        self.validated: dict[str, float] = {}
        self.logs: Logs | None = None
        if folder.state.exists():
            tensors, header = read_tensors(folder.state)
            learner.restore(tensors, header["scaler"])
            self.step, self.best, self.validated = header["step"], header["best"], header["validated"]
        elif folder.last.exists() and read_tensors(folder.last)[1]["notes"].get("step", 0) > self.config.save_every:
            raise LowlightError(
                f"{folder.state} is missing, so the run cannot go on; start a new one --from {folder.last}"
            )
        # Ranks on other machines must see the same saved state, or they would drift apart and hang.
        if ranks.total(torch.tensor([self.step], device=learner.device)).item() != self.step * ranks.size:
            raise LowlightError(f"the ranks see different states in {folder.path}; it must be on shared storage")
        self.batches = Batches(splits, self.config, ranks, learner.device, self.step)
        self.validator = Validator(splits.validation, self.config.augment.synthetic, ranks, learner.device)
        self._replay = Replay(learner.device, self.config.graph and ranks.size == 1)
        self._generator = torch.default_generator
        if learner.device.type == "cuda":
            self._generator = torch.cuda.default_generators[learner.device.index]
        self._start_lap()

    def run(self, show: bool) -> None:
        columns = (*Progress.get_default_columns(), MofNCompleteColumn())
        with Progress(*columns, console=Console(stderr=True), disable=not show) as bar:
            task = bar.add_task("training", total=self.config.steps, completed=self.step)
            self._start_lap()
            while self.step < self.config.steps:
                self.advance()
                saving = self.step % self.config.save_every == 0 or self.step == self.config.steps
                if saving or self.step % self.config.log_every == 0:
                    bar.update(task, description=f"loss {self._log():.4f}")
                if saving:
                    self._save()
                    scores = "  ".join(f"{k} {v:.3f}" for k, v in self.validated.items() if k.endswith(_SHOWN))
                    if show and scores:
                        bar.console.print(f"step {self.step}: {scores}", markup=False, highlight=False, soft_wrap=True)
                bar.advance(task)

    def advance(self) -> None:
        started = time.perf_counter()
        fetched = self.batches.fetch(self.step)
        self._waited += time.perf_counter() - started
        seeds = np.random.SeedSequence([self.config.seed, self.step, self.ranks.rank])
        self._generator.manual_seed(int(seeds.generate_state(1)[0]))
        self.learner.prepare(self.step)
        self._replay(self._work, fetched, batch_and_patch(self.config, self.step))
        self.step += 1

    def _work(self, fetched: list[Tensor]) -> None:
        self.learner.update(*self.batches.assemble(fetched, self.step))

    def _start_lap(self) -> None:
        self._lap_step, self._lap_start, self._waited = self.step, time.perf_counter(), 0.0

    def _log(self) -> float:
        steps = self.step - self._lap_step
        total, *terms = (self.ranks.total(self.learner.loss_sums) / (steps * self.ranks.size)).tolist()
        self.learner.loss_sums.zero_()
        seconds = time.perf_counter() - self._lap_start
        if self.logs:
            values = {f"loss/{term.name}": mean for term, mean in zip(self.learner.objective.terms, terms, strict=True)}
            speed = {"step_ms": 1000 * seconds / steps, "data_wait": self._waited / seconds}
            self.logs.write(
                self.step, {"loss": total, **values, "lr": learning_rate(self.config, self.step - 1), **speed}
            )
        skipped = int(self.learner.skipped_in_a_row.item())
        scaling = self.learner.scaler.is_enabled() and math.isfinite(total)
        if skipped >= (MOST_SKIPPED if scaling else min(MOST_SKIPPED, max(2, steps))):
            raise self._diverged(f"the loss or its gradients have not been finite for {skipped} steps")
        self._start_lap()
        return total

    def _save(self) -> None:
        model = self.learner.average()
        record, rows = self.validator(model, self.learner.objective)
        if not all(map(math.isfinite, record.values())) or not all(
            t.isfinite().all() for t in self.learner.state().values()
        ):
            raise self._diverged("the weights or their outputs are not finite")
        self.validated = {"step": self.step} | record
        score = record.get("score")
        improved = score is None or self.best is None or score > self.best
        self.best = score if improved else self.best
        if self.logs:
            self.logs.write(self.step, record)
            for path in [self.folder.last, self.folder.best] if improved else [self.folder.last]:
                save_checkpoint(model, path, **self.validated)
            # Last of the three: a kill before it only means that these steps are done, and saved, again.
            header = {"step": self.step, "best": self.best, "validated": self.validated}
            header |= {"recipe": model.recipe.plain(), "scaler": self.learner.scaler.state_dict()}
            write_tensors(self.folder.state, self.learner.state(), header)
            self.logs.pictures(rows)
        self._start_lap()

    def _diverged(self, symptom: str) -> LowlightError:
        kept = f"{self.folder.last} is the last good checkpoint" if self.folder.last.exists() else "nothing was saved"
        return LowlightError(f"stopped at step {self.step}: {symptom}; {kept}. Try a lower train.optimizer.lr")
