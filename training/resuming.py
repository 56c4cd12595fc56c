"""What a run's folder keeps of how it began, and the checks that it is resumed with the same."""

import json
import sys
from pathlib import Path
from typing import Any

from safetensors import safe_open
from torch import nn

from ..common.errors import LowlightError
from ..losses.objective import loss_types
from ..metrics import METRICS
from ..models import Recipe
from ..models.checkpoint import read_tensors
from .dataset import data_digest
from .fingerprint import code_digest, digest, file_digest, module_digest
from .optimizers import find_optimizer
from .run import Run
from .schedules import find_scheduler

# These change how long or how fast a run goes, or what it logs, but not what it learns from each step.
FREE_ON_RESUME = {"steps", "save_every", "log_every", "workers", "memory_gb", "graph", "compile", "metrics"}
# Bytecode can be compared only under one version of Python.
_CODE = f"code of your own ({sys.implementation.cache_tag})"
# Format 1 had no such losses, so in its runs these are the user's.
_LATER_LOSSES = {
    "bilateral_smoothness",
    "brightness",
    "cosine",
    "distillation",
    "edge",
    "gt_mean",
    "outlier_aware",
    "saturation",
}
_START = "the weights that it starts from"


def stored_settings(run: Run) -> dict[str, Any]:
    """What the folder keeps, to resume from."""
    settings = {"overrides": run.overrides, "recipe": run.built_recipe.plain(), "fingerprint": _fingerprint(run)}
    optional = {
        "start": run.start and str(run.start.absolute()),
        "name": run.shipped_name() or run.stored.get("name"),
        "minutes": run.minutes,
        "format_1": run.format_1,
    }
    return settings | {key: value for key, value in optional.items() if value}


def _fingerprint(run: Run) -> dict[str, Any]:
    """All that decides the result beside the recipe, under the names that a refusal uses."""
    stages = run.recipe.train.stage_settings()
    terms = [term for stage in stages for term in stage.losses.values() if isinstance(term, dict)]
    paths = [Path(value).expanduser() for term in terms for value in term.values() if isinstance(value, str)]
    code: list[Any] = [type(module) for module in run.model.modules()]
    for stage in stages:
        code += [*loss_types(stage.losses), find_optimizer(stage.optimizer.name)]
        code.append(find_scheduler(stage.schedule.name))
    code.append(METRICS.get(run.recipe.train.best or ""))
    return {
        "the data": data_digest(run.data, run.photos, run.validation, run.format_1),
        _CODE: code_digest(code),
        "the model": module_digest(run.source) if isinstance(run.source, nn.Module) and not run.has_recipe else None,
        "the files that its losses read": digest([file_digest(path) for path in paths if path.is_file()]),
        _START: _start_digest(run),
        "the number of ranks": run.ranks,
        "its minutes": run.minutes,
    }


def check_unchanged(run: Run) -> None:
    """Refuse to go on with a run that was begun with anything else. One that has saved nothing may change."""
    if not run.stored or not run.folder.has_saved():
        return
    changed = _recipe_changes(Recipe.parse(run.stored["recipe"]), run.built_recipe) or _other_changes(run)
    if changed:
        raise LowlightError(
            f"cannot resume {run.folder.path}, which differs in {', '.join(changed)}; "
            f"to go on with other settings, start a new run with --from {run.folder.last}"
        )


def check_can_go_on(run: Run) -> None:
    folder, config = run.folder, run.recipe.train
    if (reached := folder.step_reached()) > config.steps:
        raise LowlightError(f"{folder.path} is at step {reached}, so train.steps cannot be {config.steps}")
    if folder.last.exists() and not folder.state.exists():
        # A kill during the first save leaves the same files, and loses little.
        first_save = config.stage_settings()[0].save_every
        if _step_of_last(run) > first_save:
            raise LowlightError(
                f"{folder.state} is missing, so the run cannot go on; start a new one --from {folder.last}"
            )


def _recipe_changes(before: Recipe, now: Recipe) -> list[str]:
    old, new = before.plain(), now.plain()
    changed = [key for key in new if key not in ("description", "defaults", "train") and old[key] != new[key]]
    for block, options in now.defaults.items():
        if any(options.get(key, value) != value for key, value in before.defaults.get(block, {}).items()):
            changed.append(f"defaults.{block}")
    if [stage["steps"] for stage in before.train.stages or []] != [stage["steps"] for stage in now.train.stages or []]:
        return [*changed, "train.stages"]
    for one, other in zip(before.train.stage_settings(), now.train.stage_settings(), strict=True):
        keys = [key for key in type(one).model_fields if key not in {*FREE_ON_RESUME, "stages"}]
        changed += [f"train.{key}" for key in keys if getattr(one, key) != getattr(other, key)]
    return list(dict.fromkeys(changed))


def _start_digest(run: Run) -> str | None:
    if run.named_start is None and run.remembered and run.folder.state.exists():
        return run.stored.get("fingerprint", {}).get(_START)
    return file_digest(run.start) if run.start else None


def _other_changes(run: Run) -> list[str]:
    before = dict(run.stored.get("fingerprint", {}))
    if run.format_1 and before.get(_START) is None:
        before.pop(_START, None)
        # Format 1 kept only the path, and after a resume not even that.
        path = Path(run.stored["start"]) if "start" in run.stored else None
        if run.named_start and (path is None or (path.is_file() and path.parent != run.folder.path.absolute())):
            before[_START] = path and file_digest(path)
    changed = [name for name, value in _fingerprint(run).items() if before.get(name, value) != value]
    if run.format_1:
        terms = run.stored["recipe"]["train"]["losses"].items()
        losses = {term.get("loss", name) if isinstance(term, dict) else name for name, term in terms}
        changed += [f"the loss {name!r}, which is now one of lowlight's" for name in sorted(losses & _LATER_LOSSES)]
    if "fingerprint" not in run.stored and run.stored["data"] != run.splits.digest():
        changed.append("the data")
    return ["the code of a plugin or model of yours" if name == _CODE else name for name in changed]


def _step_of_last(run: Run) -> int:
    if run.has_recipe:
        return read_tensors(run.folder.last)[1]["notes"].get("step", 0)
    with safe_open(run.folder.last, "pt") as file:
        return json.loads(file.metadata()["notes"])["step"]
