"""Unrolls a recipe's parameters, repeats and subgraphs into a flat list of blocks."""

from collections.abc import Mapping
from typing import Any, NamedTuple

from ..blocks import BLOCKS
from ..blocks.registry import WIRING_KEYS, unknown_block
from ..common.errors import LowlightError, blamed, unknown
from .schema import Node, Recipe

INPUT = "input"
MAX_NODES = 2000
MAX_NESTING = 8
MAX_NUMBER = 8192
MAX_OPTION_VALUES = 256


class Wire(NamedTuple):
    name: str
    spec: dict[str, Any]
    sources: tuple[str, ...]


class Wiring:
    """`wires` in running order, and `names`: for every name in the recipe, the wire that gives its value."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._visits = 0
        self.wires: list[Wire] = []
        self.names = {INPUT: INPUT}
        self.output = self._graph(recipe.nodes, {INPUT: INPUT}, recipe.params, "", 0)

    def _graph(
        self, nodes: Mapping[str, Node], inputs: dict[str, str], params: dict[str, Any], prefix: str, depth: int
    ) -> str:
        visible, previous = dict(inputs), next(iter(inputs.values()))
        for name, node in nodes.items():
            with blamed(f"node {prefix + name!r}"):
                if name in inputs:
                    raise LowlightError("that name belongs to an input")
                sources = [previous] if node.sources is None else _look_up(node.sources, visible, nodes)
                options = _substitute(dict(node.model_extra or {}), params)
                repeat = _substitute(node.repeat, params)
                block = _substitute(node.block, params)
                self._check(block, options, repeat, depth)
            outputs = []
            for index in range(repeat):
                # Numbered by how the recipe is written, so that changing a count keeps the weights' names.
                path = prefix + (name if node.repeat == 1 else f"{name}.{index}")
                sources[0] = self._instance(path, block, options, tuple(sources), depth)
                outputs.append(sources[0])
            if node.collect and len(outputs) > 1:
                sources[0] = self._instance(f"{prefix}{name}.all", "concat", {}, tuple(outputs), depth)
            self.names[prefix + name] = visible[name] = previous = sources[0]
        return previous

    def _check(self, block: Any, options: dict[str, Any], repeat: Any, depth: int) -> None:
        if not isinstance(block, str):
            hints = [unknown("key", key, WIRING_KEYS) for key in options]
            raise LowlightError(next((hint for hint in hints if "mean 'block'" in hint), "needs a `block`"))
        if type(repeat) is not int or repeat < 0:
            raise LowlightError(f"repeat must be a whole number from 0 up, not {repeat!r}")
        self._visits += max(repeat, 1)
        if self._visits > MAX_NODES or depth > MAX_NESTING:
            raise LowlightError(f"a recipe may have {MAX_NODES} nodes, in subgraphs {MAX_NESTING} deep, at most")
        if subgraph := self._recipe.subgraphs.get(block):
            for key in options:
                if key not in subgraph.params:
                    raise LowlightError(unknown("key", key, [*subgraph.params, *WIRING_KEYS]))
        elif block not in BLOCKS:
            raise unknown_block(block, self._recipe.subgraphs)

    def _instance(self, path: str, block: str, options: dict[str, Any], sources: tuple[str, ...], depth: int) -> str:
        subgraph = self._recipe.subgraphs.get(block)
        if subgraph is None:
            self.wires.append(Wire(path, {"block": block} | options, sources))
            self.names[path] = path
            return path
        if len(sources) != len(subgraph.inputs):
            inputs = ", ".join(subgraph.inputs)
            raise LowlightError(f"node {path!r}: {block} takes the inputs ({inputs}), but is given {len(sources)}")
        params = self._recipe.params | _substitute(subgraph.params, self._recipe.params) | options
        return self._graph(
            subgraph.nodes, dict(zip(subgraph.inputs, sources, strict=True)), params, f"{path}.", depth + 1
        )


def _look_up(sources: str | list[str], visible: dict[str, str], nodes: Mapping[str, Node]) -> list[str]:
    names = [sources] if isinstance(sources, str) else sources
    if not names:
        raise LowlightError("`from` is empty")
    for name in names:
        if name not in visible:
            late = f"{name!r} does not come before it, and `from` only looks backwards"
            raise LowlightError(f"from: {late if name in nodes else unknown('node', name, visible)}")
    return [visible[name] for name in names]


def _substitute(value: Any, params: dict[str, Any]) -> Any:
    """Replace each "$name" by that parameter, and refuse what is too large to be meant."""
    budget = MAX_OPTION_VALUES

    def visit(item: Any, expand: bool) -> Any:
        nonlocal budget
        budget -= 1
        if budget < 0:
            raise LowlightError(f"a node's options may hold {MAX_OPTION_VALUES} values at most")
        if isinstance(item, dict):
            return {key: visit(inner, expand) for key, inner in item.items()}
        if isinstance(item, list):
            return [visit(inner, expand) for inner in item]
        if expand and isinstance(item, str) and item.startswith("$"):
            if item[1:] not in params:
                raise LowlightError(unknown("parameter", item[1:], params))
            return visit(params[item[1:]], expand=False)
        if isinstance(item, int) and abs(item) > MAX_NUMBER:
            raise LowlightError(f"{item} is too large: whole numbers in a node go up to {MAX_NUMBER}")
        if not isinstance(item, str | int | float | None):
            raise LowlightError(f"an option is a number, text, list or mapping, not {type(item).__name__}")
        return item

    return visit(value, expand=True)
