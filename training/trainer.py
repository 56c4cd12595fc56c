"""Sets a run up, checks all that can be checked before anything is written, and starts it."""

import sys
from collections.abc import Sequence
from contextlib import ExitStack, closing, nullcontext
from pathlib import Path

import torch
from torch import nn

from ..blocks.folding import copy_of
from ..common.devices import choose_device, tuned_convolutions
from ..common.errors import LowlightError, blamed
from ..common.ranks import Ranks, joined_ranks
from ..losses import Objective
from .dataset import Source, describe
from .logs import Logs
from .loop import TrainingLoop
from .plain_model import PlainModel
from .resuming import check_can_go_on, check_unchanged, stored_settings
from .run import Run
from .run_folder import RunFolder
from .stages import plan_stages
from .step import TrainStep
from .timing import StepTimer, forecast


def train(
    model: str | Path | nn.Module | None = None,
    data: Source | Sequence[Source] = (),
    run: str | Path | None = None,
    overrides: Sequence[str] = (),
    *,
    resume: bool = False,
    start_from: str | Path | None = None,
    photos: Sequence[str | Path] = (),
    validation: Source | Sequence[Source] = (),
    minutes: float | None = None,
    device: str | torch.device | None = None,
    progress: bool = True,
    recipe: str | Path | None = None,
) -> dict[str, float]:
    """Train `model` on `data` into the folder `run`, and return the last validation record.

    `model` is a recipe's name or file (which may also be passed as `recipe`), a checkpoint to fine-tune, or any
    module from (N, 3, H, W) to the same shape; a module is left holding the trained weights. `data` is a folder, a
    Dataset of (low, high) float tensors shaped (3, H, W) in [0, 1], or a list of these.

    `start_from` names weights to fine-tune. `photos` are more folders to make synthetic pairs from, and `validation`
    more data to validate on. `minutes` sets `train.steps` to as many as take that long here.
    Ctrl-C saves the run and then raises KeyboardInterrupt.
    """
    source = recipe if model is None else model
    if source is None or run is None:
        raise TypeError("train needs a model, data and a run's folder")
    if minutes is not None and not 0 < minutes < float("inf"):
        raise LowlightError(f"minutes must be above 0, not {minutes}")
    device = choose_device(device)
    with ExitStack() as stack:
        stack.enter_context(torch.random.fork_rng([device] if device.type == "cuda" else []))
        if device.type == "cuda":
            stack.enter_context(torch.cuda.device(device))
            stack.enter_context(tuned_convolutions())
        ranks = stack.enter_context(joined_ranks("nccl" if device.type == "cuda" else "gloo"))
        asked = Run(
            source,
            data,
            RunFolder(Path(run)),
            overrides,
            resume=resume,
            start_from=start_from,
            photos=photos,
            validation=validation,
            minutes=minutes,
            ranks=ranks.size,
        )
        show = progress and ranks.rank == 0
        loop = _prepare(asked, device, ranks, show)
        settings = stored_settings(asked)
        ranks.total(torch.zeros(1, device=device))  # every rank has looked at the folder before it changes
        stack.enter_context(loop.interrupts.held())
        if ranks.rank == 0:
            stack.enter_context(asked.folder.claimed(settings, asked.has_recipe))
            loop.logs = stack.enter_context(closing(Logs(asked.folder.path, loop.step)))
        loop.run(show)
    if isinstance(source, nn.Module):
        trained = loop.train_step.average()
        source.load_state_dict((trained.module if isinstance(trained, PlainModel) else trained).state_dict())
    return loop.validated


def check_same_run(
    recipe: str | Path,
    data: Source | Sequence[Source],
    run: str | Path,
    overrides: Sequence[str] = (),
    *,
    photos: Sequence[str | Path] = (),
    validation: Sequence[Source] = (),
    minutes: float | None = None,
) -> None:
    """Raise unless the folder is free, or holds the very run that `train` would make from these, at any step of it."""
    folder = RunFolder(Path(run))
    if not (stored := folder.stored(resume=True)):
        return
    asked = Run(
        recipe, data, folder, overrides, resume=True, photos=photos, validation=validation, minutes=minutes, afresh=True
    )
    with torch.random.fork_rng([]):
        check_unchanged(asked)
    steps = stored["recipe"]["train"]["steps"]
    if minutes is None and folder.has_saved() and steps != asked.recipe.train.steps:
        raise LowlightError(f"{run} is a run of {steps} steps, not {asked.recipe.train.steps}; choose another folder")


def _prepare(run: Run, device: torch.device, ranks: Ranks, show: bool) -> TrainingLoop:
    def say(*lines: str) -> None:
        for line in lines if show else ():
            print(line, file=sys.stderr)

    check_unchanged(run)
    check_can_go_on(run)
    objectives = _checked_objectives(run, device)
    if all(source.exists() for source in run.data if isinstance(source, Path)):  # or else the error follows at once
        say(*run.notes, f"reading {describe(run.data)}")
    for config, objective in zip(run.recipe.train.stage_settings(), objectives, strict=True):
        run.splits.weighted(config.data_weights)
        if objective.needs_reference and not run.splits.paired and config.augment.synthetic is None:
            raise LowlightError(
                f"{describe(run.data)} has no references, which these losses need; `zero_dce` trains without"
            )
    say(run.splits.summary())
    if run.synthetic and not run.splits.photos:
        say("no reference is well exposed, so there are no synthetic pairs; --photos takes good photos")
    if run.minutes is not None and run.minutes != run.stored.get("minutes"):
        steps = StepTimer(run, objectives, device, exact=True).steps_in(run.minutes)
        run.fix_steps(min(ranks.gather([steps])))
        say(f"{run.minutes:g} minutes are about {run.recipe.train.steps:,} steps")
    elif show:
        say(*forecast(run, objectives, device))
    return TrainingLoop(run, objectives, device, ranks)


def _checked_objectives(run: Run, device: torch.device) -> list[Objective]:
    """One for each stage. Each is also set up once, so that a mistake in the last is found before the first begins."""
    model, objectives, staged = run.model, [], bool(run.recipe.train.stages)
    for number, config in enumerate(run.recipe.train.stage_settings(), 1):
        with blamed(f"stage {number}") if staged else nullcontext():
            torch.manual_seed(config.seed)
            objectives.append(Objective(config.losses))
            for node in (*objectives[-1].nodes, *objectives[-1].through):
                model.node(node)
            TrainStep(copy_of(model), objectives[-1], config.model_copy(update={"compile": False}), device, Ranks())
    if isinstance(model, PlainModel):
        first = plan_stages(run.recipe.train)[0]
        model.fit_multiple(first.size(first.start)[1], device)
    return objectives
