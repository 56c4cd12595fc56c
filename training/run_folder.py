"""A run's folder: what is in it, and the rules that keep it from being overwritten or resumed wrongly."""

import json
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from ruamel.yaml import YAML

from ..common.errors import LowlightError
from ..common.files import PARTIAL_GLOB, atomic_path, write_text
from ..models import Recipe

# These change how long or how fast a run goes, not what it learns from each step.
FREE_ON_RESUME = {"steps", "save_every", "log_every", "workers", "memory_gb", "graph", "compile"}


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.last, self.best, self.state = (path / f"{name}.safetensors" for name in ("last", "best", "state"))
        self._settings, self._lock = path / "run.json", path / ".lock"

    def stored(self, resume: bool) -> dict[str, Any] | None:
        """The settings of the run to resume, or None if the folder is free for a new one."""
        if self._settings.exists():
            if not resume:
                raise LowlightError(f"{self.path} already holds a run; add --resume to go on, or choose another folder")
            try:
                return json.loads(self._settings.read_bytes())
            except ValueError as error:
                raise LowlightError(f"{self._settings} is damaged: {error}") from None
        if self.path.exists() and any(not entry.name.startswith(".") for entry in self.path.iterdir()):
            raise LowlightError(f"{self.path} is not empty and holds no run; choose another folder")
        return None

    def start(self, stored: dict[str, Any] | None) -> Path | None:
        """Where a fine-tuning that is resumed gets its first weights: once it has saved, from itself."""
        if not stored or "start" not in stored:
            return None
        return self.last if self.state.exists() else Path(stored["start"])

    @contextmanager
    def claimed(self, recipe: Recipe, overrides: Sequence[str], start: Path | None, data_digest: str) -> Iterator[None]:
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            held = FileLock(self._lock).acquire(timeout=0)
        except Timeout:
            raise LowlightError(f"{self.path} is in use by a training that is still running") from None
        with held:
            for leftover in self.path.glob(PARTIAL_GLOB):
                leftover.unlink()
            settings = {"overrides": list(overrides), "data": data_digest, "recipe": recipe.plain()}
            settings |= {"start": str(start.absolute())} if start else {}
            write_text(self._settings, json.dumps(settings, indent=1))
            with atomic_path(self.path / "recipe.yaml") as partial:
                YAML().dump(recipe.plain(), partial)
            yield

    def check_same(self, stored: dict[str, Any], recipe: Recipe, data_digest: str) -> None:
        before, now = Recipe.parse(stored["recipe"]).plain(), recipe.plain()
        changed = [key for key in ("params", "subgraphs", "nodes") if before[key] != now[key]]
        changed += [
            f"train.{k}" for k, v in now["train"].items() if k not in FREE_ON_RESUME and before["train"][k] != v
        ]
        if stored["data"] != data_digest:
            changed.append("the data")
        if changed:
            raise LowlightError(
                f"cannot resume {self.path}, which differs in {', '.join(changed)}; "
                f"to go on with other settings, start a new run with --from {self.last}"
            )
