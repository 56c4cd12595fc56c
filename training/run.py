"""What a call to `train` asks for: its recipe, its first weights and its data."""

import json
from collections.abc import Sequence
from functools import cached_property
from pathlib import Path

from safetensors.torch import save
from torch import nn

from ..common.errors import LowlightError
from ..common.files import atomic_path
from ..models import Network, Recipe, find_recipe, save_checkpoint
from ..models.checkpoint import changed_part
from ..models.defaults import migrated
from ..models.recipe import lineage, overridden, recipe_path, shipped_recipes
from ..models.schema import Synthetic
from ..models.zoo import checkpoint_path, trained_weights
from . import initial_weights
from .dataset import Source, Splits, as_sources, load_splits
from .idle_stages import drop_idle_stages
from .plain_model import Model, PlainModel
from .run_folder import RunFolder


class Run:
    """Making one reads no photo and writes nothing. `source` is a recipe, a checkpoint or a module.

    A resumed run remembers its overrides, its start and its recipe. With `afresh` it is what the arguments alone say.
    """

    def __init__(
        self,
        source: str | Path | nn.Module,
        data: Source | Sequence[Source],
        folder: RunFolder,
        overrides: Sequence[str],
        *,
        resume: bool,
        start_from: str | Path | None = None,
        photos: Sequence[str | Path] = (),
        validation: Source | Sequence[Source] = (),
        minutes: float | None = None,
        ranks: int = 1,
        afresh: bool = False,
    ) -> None:
        if isinstance(overrides, str):
            raise LowlightError(f"overrides must be a list, as in [{overrides!r}]")
        self.source, self.folder, self.ranks = source, folder, ranks
        self.data, self.validation = as_sources(data), as_sources(validation)
        self.photos = [Path(photo) for photo in photos]
        self.stored = folder.stored(resume) or {}
        if self.stored:
            self.stored["recipe"] = migrated(self.stored["recipe"])
        self.format_1 = bool(self.stored) and self.stored.get("format_1", "fingerprint" not in self.stored)
        self.remembered = {} if afresh else self.stored
        self.minutes = self.remembered.get("minutes") if minutes is None else minutes
        self.notes: list[str] = []

        # Spawned workers could not import a dataset that is defined in a script or a notebook.
        in_process = [] if all(isinstance(one, Path) for one in self.data) else ["train.workers=0"]
        earlier = self.remembered.get("overrides", in_process)
        if minutes is not None:
            overrides = [override for override in overrides if _key(override) != "train.steps"]
        self._new_overrides = _not_in_force(overrides, self.remembered.get("overrides", []))
        self.overrides = [*earlier, *self._new_overrides]
        # The recipe of a network whose blocks the user has swapped would build another model.
        self.has_recipe = not changed_part(source) if isinstance(source, Network) else not isinstance(source, nn.Module)
        self.recipe = self._resolve()
        self.notes += drop_idle_stages(self.recipe, source if isinstance(source, nn.Module) else None)

        named = None if isinstance(source, nn.Module) else checkpoint_path(source)
        if start_from:
            named = checkpoint_path(start_from) or trained_weights(start_from)
        is_own = named is not None and self.stored and named.resolve().parent == folder.path.resolve()
        self.named_start = None if is_own else named

    def fix_steps(self, steps: int) -> None:
        self.overrides.append(f"train.steps={steps}")
        self.recipe.train.steps = steps

    @cached_property
    def model(self) -> Model:
        """With the first weights. Once a fine-tuning has saved, it needs its start no longer."""
        start = self.folder.last if self.start and self.folder.state.exists() else self.start
        if isinstance(self.source, nn.Module):
            # A network's own recipe must not wipe out the weights that it comes with.
            asked = any("init_std" in override for override in self.overrides)
            init_std = self.recipe.train.init_std if asked else None
            return initial_weights.from_module(self.source, self.recipe, start, init_std)
        model, notes = initial_weights.from_recipe(self.recipe, start)
        self.notes += notes
        return model

    @cached_property
    def splits(self) -> Splits:
        return load_splits(self.data, self.recipe.train, self.photos, self.validation, self.format_1)

    @property
    def synthetic(self) -> Synthetic | None:
        """How unpaired photos are darkened for validation: as in the last stage that makes synthetic pairs."""
        configs = [stage.augment.synthetic for stage in self.recipe.train.stage_settings()]
        return next(filter(None, reversed(configs)), None)

    def save_weights(self, model: Model, path: Path, notes: dict[str, float]) -> None:
        """A checkpoint or, for a model that no recipe describes, its plain state dict."""
        if self.has_recipe:
            save_checkpoint(model, path, **notes)
            return
        state = (model.module if isinstance(model, PlainModel) else model).state_dict()
        tensors = {name: tensor.to("cpu", copy=True).contiguous() for name, tensor in state.items()}
        with atomic_path(path) as partial:
            partial.write_bytes(save(tensors, {"notes": json.dumps(notes)}))

    def _resolve(self) -> Recipe:
        if not isinstance(self.source, nn.Module):
            if self.remembered and self._means_stored_recipe(self.source):
                return overridden(self.stored["recipe"], self._new_overrides)
            recipe = find_recipe(self.source, self.overrides)
            if self.remembered and self.folder.has_saved():  # the blocks' defaults stay as they were when it began
                for block, options in self.stored["recipe"]["defaults"].items():
                    recipe.defaults[block] = options | recipe.defaults.get(block, {})
            return recipe
        if other := [override for override in self.overrides if not override.startswith(("train.", "train="))]:
            raise LowlightError(f"{other[0]}: a model that is already built takes only train.* overrides")
        if isinstance(self.source, Network):
            return overridden(self.source.recipe.plain(), self.overrides)
        return overridden({"nodes": {"module": {}}}, self.overrides)

    def _means_stored_recipe(self, source: str | Path) -> bool:
        """Shipped recipes change between releases, but a run that began with one goes on with it as it was."""
        if Path(source).resolve() in [p.resolve() for p in (self.folder.recipe, self.folder.last, self.folder.best)]:
            return True
        if self.shipped_name() and "name" in self.stored:
            return self.shipped_name() == self.stored["name"]
        # That format did not note the recipe's name.
        if self.format_1 and not checkpoint_path(source) and _extends_shipped(source):
            self.notes.append(f"going on with the recipe that the run began with, {self.folder.recipe}")
            return True
        return False

    def shipped_name(self) -> str | None:
        return self.source if isinstance(self.source, str) and self.source in shipped_recipes() else None

    @property
    def built_recipe(self) -> Recipe:
        """With the defaults of all its blocks spelt out."""
        return self.model.recipe if isinstance(self.model, Network) else self.recipe

    @property
    def start(self) -> Path | None:
        return self.named_start or (Path(self.stored["start"]) if "start" in self.remembered else None)


def _key(override: str) -> str:
    return override.partition("=")[0].strip()


def _not_in_force(overrides: Sequence[str], earlier: Sequence[str]) -> list[str]:
    """A command that is typed again must change nothing, and a removal cannot be made twice."""
    in_force, new = {_key(override): override for override in earlier}, []
    for override in overrides:
        if not earlier or in_force.get(_key(override)) != override:
            in_force[_key(override)] = override
            new.append(override)
    return new


def _extends_shipped(source: str | Path) -> bool:
    """Whether a recipe is a shipped one or builds on one."""
    return any(path in shipped_recipes().values() for path in lineage(recipe_path(source)))
