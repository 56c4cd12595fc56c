"""From what a user calls a model (a name, a recipe file, a checkpoint, a hub address) to a network."""

from collections.abc import Sequence
from pathlib import Path

from ..common.errors import LowlightError, blamed, unknown
from ..common.hub import download
from .checkpoint import load_checkpoint, read_tensors
from .network import Network, build_network
from .recipe import RECIPE_SUFFIXES, load_recipe, overridden, recipe_path
from .schema import Recipe

HUB_PREFIX = "hf:"
_CHECKPOINT_SUFFIXES = (".safetensors", ".pt", ".pth", ".ckpt", ".pkl", ".bin")


def shipped_weights() -> dict[str, Path]:
    return {file.stem: file for file in sorted((Path(__file__).parent / "weights").glob("*.safetensors"))}


def create_model(source: str | Path, pretrained: bool = False) -> Network:
    """Build a model from a shipped name, a recipe file, a checkpoint, or `hf:owner/repo[/file]`.

    A checkpoint always brings its weights, and a name does with `pretrained`; such a model is in evaluation mode.
    """
    if checkpoint := checkpoint_path(source):
        return load_checkpoint(checkpoint)
    if pretrained:
        return load_checkpoint(trained_weights(source))
    recipe = load_recipe(source)
    with blamed(source):
        return build_network(recipe)


def find_recipe(source: str | Path, overrides: Sequence[str] = ()) -> Recipe:
    """The recipe of anything that `create_model` takes."""
    if checkpoint := checkpoint_path(source):
        return overridden(read_tensors(checkpoint)[1]["recipe"], overrides)
    return load_recipe(source, overrides)


def trained_weights(name: str | Path) -> Path:
    weights = shipped_weights()
    if str(name) in weights:
        return weights[str(name)]
    try:
        recipe_path(name)
    except LowlightError:
        if Path(name).suffix.lower() in RECIPE_SUFFIXES:
            raise
        if (best := Path(name) / "best.safetensors").is_file():
            raise LowlightError(f"{name} is a training run; name a checkpoint, such as {best}") from None
        raise LowlightError(unknown("model", str(name), weights)) from None
    raise LowlightError(
        f"{name} is a recipe without weights; train it and give the checkpoint, or use {', '.join(weights)}"
    )


def checkpoint_path(source: str | Path) -> Path | None:
    """The checkpoint file that `source` stands for, or None if it is a name or a recipe."""
    if str(source).startswith(HUB_PREFIX):
        parts = str(source).removeprefix(HUB_PREFIX).split("/", 2)
        return download("/".join(parts[:2]), *parts[2:])
    path = Path(source).expanduser()
    suffix = path.suffix.lower()
    if suffix in (".onnx", ".pt2"):
        raise LowlightError(f"{source} is an exported model; name the checkpoint that it came from")
    if suffix in _CHECKPOINT_SUFFIXES or (suffix and suffix not in RECIPE_SUFFIXES and path.is_file()):
        return path
    return None
