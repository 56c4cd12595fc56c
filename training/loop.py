"""Takes a run from step to step and from stage to stage, logging, validating and saving."""

import math
import time
from collections.abc import Iterator
from contextlib import contextmanager

import numpy as np
import torch
from torch import Tensor

from ..blocks.folding import copy_of
from ..common.errors import LowlightError
from ..common.ranks import Ranks
from ..losses import Objective
from ..models.checkpoint import read_tensors, write_tensors
from .batches import BatchLoader
from .cuda_graph import CUDAGraphRunner
from .interrupts import Interrupted, Interrupts
from .logs import Logs
from .progress import ProgressBar
from .run import Run
from .stages import plan_stages
from .step import TrainStep
from .validation import Validator

# float16's loss scale may need some 16 skipped updates to find its level.
MOST_SKIPPED = 25


class TrainingLoop:
    """A run in progress. It starts from the folder's saved state, if there is one. Each stage has an objective."""

    def __init__(self, run: Run, objectives: list[Objective], device: torch.device, ranks: Ranks) -> None:
        self.folder, self.config, self.device, self.ranks = run.folder, run.recipe.train, device, ranks
        self._run, self._objectives = run, objectives
        self.logs: Logs | None = None
        self.interrupts = Interrupts()
        self._generator = torch.default_generator
        if device.type == "cuda":
            self._generator = torch.cuda.default_generators[device.index]

        tensors, header = read_tensors(self.folder.state) if self.folder.state.exists() else ({}, {})
        self.step = self._saved_step = header.get("step", 0)
        # Ranks on other machines must see the same saved state, or they would drift apart and hang.
        if ranks.total(torch.tensor([self.step], device=device)).item() != self.step * ranks.size:
            raise LowlightError(f"the ranks see different states in {self.folder.path}; it must be on shared storage")
        self._stages = iter(plan_stages(self.config, header.get("stage", 1), header.get("stage_start", 0), self.step))
        self._begin_stage()
        if header:
            self.train_step.restore(tensors, header)
        self.best: float | None = header.get("best")
        self.validated: dict[str, float] = header.get("validated", {})
        self.validator = Validator(
            run.splits.validation, run.synthetic, ranks, device, self.config.metrics, self.config.best
        )
        self.batches = self._load_batches() if self.step < self.stage.end else None
        self._start_lap()

    def run(self, show: bool) -> None:
        """Call it inside `interrupts.held()`."""
        with ProgressBar(self.step, self.config.steps, show) as bar:
            try:
                if self.step and self._is_save_due() and self.validated.get("step") != self.step:
                    self._validate_and_save(bar)  # the run was interrupted here
                self._start_lap()
                while self.step < self.config.steps:
                    self._step_and_report(bar)
            except Interrupted:
                if self.step > self._saved_step and self._is_finite():
                    self._save({"step": self.step}, is_best=False)
                raise

    def advance(self) -> None:
        assert self.batches is not None
        started = time.perf_counter()
        with self.interrupts.allowed(self.ranks.size == 1):
            fetched = self.batches.fetch(self.step)
        self._waited += time.perf_counter() - started
        seeds = np.random.SeedSequence([self.stage.config.seed, self.step, self.ranks.rank])
        self._generator.manual_seed(int(seeds.generate_state(1)[0]))
        self.train_step.prepare(self.step - self.stage.start)
        size = self.stage.size(self.step)
        self._graph(self._work, fetched, size)
        if self.train_step.average_gradients:
            self.train_step.average_gradients()
            # It reads the first graph's gradients, so it must be captured anew whenever that one is.
            self._update_graph(lambda _: self.train_step.optimize(), [], (size, [tensor.shape for tensor in fetched]))
        self.step += 1

    def _step_and_report(self, bar: ProgressBar) -> None:
        if self.step == self.stage.end:
            self._next_stage()
        if self.step == self.stage.start and self.config.stages:
            bar.say(f"stage {self.stage.number} of {len(self.config.stages)}: steps {self.step} to {self.stage.end}")
        self.advance()
        if self._is_save_due() or self.step % self.stage.config.log_every == 0:
            bar.show_loss(self.step, self._log())
        elif bar.wants_loss():
            bar.show_loss(self.step, self.train_step.loss_sums[0].item() / (self.step - self._lap_step))
        if self._is_save_due():
            self._validate_and_save(bar)
        bar.advance()
        if self._must_stop():
            raise Interrupted

    def _work(self, fetched: list[Tensor]) -> None:
        assert self.batches is not None
        with self._droppable():
            self.train_step.backward(*self.batches.assemble(fetched, self.step))
        if not self.train_step.average_gradients:
            self.train_step.optimize()

    @contextmanager
    def _droppable(self) -> Iterator[None]:
        """On a CPU one step can take a minute, so an interrupt does not wait for its gradients."""
        if self.device.type != "cpu" or self.ranks.size > 1:
            yield
            return
        before = [buffer.clone() for buffer in self.train_step.buffers()]
        try:
            with self.interrupts.allowed():
                yield
        except Interrupted:
            for buffer, value in zip(self.train_step.buffers(), before, strict=True):
                buffer.copy_(value)
            raise

    def _must_stop(self) -> bool:
        """Ranks hear of a signal at different moments, but must stop at the same step."""
        received = self.interrupts.received is not None
        if self.ranks.size == 1:
            return received
        return bool(self.ranks.total(torch.tensor([int(received)], device=self.device)).item())

    def _begin_stage(self) -> None:
        """A stage trains a copy of the run's model, so that what it freezes is free again in the next."""
        self.stage = next(self._stages)
        config, objective = self.stage.config, self._objectives[self.stage.number - 1]
        self.train_step = TrainStep(copy_of(self._run.model), objective, config, self.device, self.ranks)
        capture = config.graph and self.train_step.capturable
        self._graph, self._update_graph = CUDAGraphRunner(self.device, capture), CUDAGraphRunner(self.device, capture)

    def _next_stage(self) -> None:
        finished = self.train_step
        self._run.model.load_state_dict(finished.average().state_dict())
        self.batches, self.best = None, None  # frees the photos before the next stage reads its own
        self._begin_stage()
        self.train_step.objective.continue_from(finished.objective)
        with self.interrupts.allowed(self.ranks.size == 1):
            self.batches = self._load_batches()
        self._start_lap()

    def _load_batches(self) -> BatchLoader:
        return BatchLoader(self._run.splits, self.stage, self.ranks, self.device, self.step)

    def _is_save_due(self) -> bool:
        return self.step % self.stage.config.save_every == 0 or self.step == self.stage.end

    def _start_lap(self) -> None:
        self._lap_step, self._lap_start, self._waited = self.step, time.perf_counter(), 0.0

    def _log(self) -> float:
        steps, train_step = self.step - self._lap_step, self.train_step
        total, *means = (self.ranks.total(train_step.loss_sums) / (steps * self.ranks.size)).tolist()
        train_step.loss_sums.zero_()
        seconds = time.perf_counter() - self._lap_start
        if self.logs:
            values = {f"loss/{term.name}": mean for term, mean in zip(train_step.objective.terms, means, strict=True)}
            values["lr"] = train_step.learning_rate(self.step - 1 - self.stage.start)
            values |= {"step_ms": 1000 * seconds / steps, "data_wait": self._waited / seconds}
            if self.config.stages:
                values["stage"] = self.stage.number
            self.logs.write(self.step, {"loss": total, **values})
        skipped = int(train_step.skipped_in_a_row.item())
        scaling = train_step.scaler.is_enabled() and math.isfinite(total)
        if skipped >= (MOST_SKIPPED if scaling else min(MOST_SKIPPED, max(2, steps))):
            raise self._diverged(f"the loss or its gradients have not been finite for {skipped} steps")
        self._start_lap()
        return total

    def _validate_and_save(self, bar: ProgressBar) -> None:
        objective = self.train_step.objective
        with self.interrupts.allowed(self.ranks.size == 1):
            record, rows = self.validator(self.train_step.average(), objective.eval())
        objective.train()
        if not all(map(math.isfinite, record.values())) or not self._is_finite():
            raise self._diverged("the weights or their outputs are not finite")
        self.validated = {"step": self.step} | record
        score = record.get("score")
        is_best = score is None or self.best is None or score > self.best
        self.best = score if is_best else self.best
        if self.logs:
            self.logs.write(self.step, record)
        self._save(self.validated, is_best)
        if self.logs:
            self.logs.pictures(rows)
        if record:
            bar.say(f"step {self.step}: {self.validator.summary(record)}")
        self._start_lap()

    def _save(self, notes: dict[str, float], is_best: bool) -> None:
        self._saved_step = self.step
        if self.ranks.rank:
            return
        paths = [self.folder.last, self.folder.best] if is_best else [self.folder.last]
        if self.step == self.stage.end < self.config.steps:
            paths.append(self.folder.stage(self.stage.number))
        for path in paths:
            self._run.save_weights(self.train_step.average(), path, notes)
        # The state comes last: a kill before it only means that these steps are done, and saved, again.
        tensors, header = self.train_step.state()
        header |= {"step": self.step, "stage": self.stage.number, "stage_start": self.stage.start}
        header |= {"best": self.best, "validated": self.validated, "recipe": self._run.recipe.plain()}
        write_tensors(self.folder.state, tensors, header)

    def _is_finite(self) -> bool:
        return all(tensor.isfinite().all() for tensor in self.train_step.state()[0].values())

    def _diverged(self, symptom: str) -> LowlightError:
        kept = f"{self.folder.last} is the last good checkpoint" if self.folder.last.exists() else "nothing was saved"
        return LowlightError(f"stopped at step {self.step}: {symptom}; {kept}. Try a lower train.optimizer.lr")
