"""Unrolls a recipe's parameters, repeats and subgraphs into a flat list of blocks."""

import re
from collections.abc import Iterable, Mapping
from fractions import Fraction
from typing import Any, NamedTuple

from ..blocks import BLOCKS
from ..blocks.graph import INPUT
from ..blocks.registry import WIRING_KEYS, unknown_block
from ..common.errors import LowlightError, blamed, unknown
from .schema import Node, Recipe

MAX_NODES = 2000
MAX_NESTING = 8
MAX_NUMBER = 8192
MAX_OPTION_VALUES = 256

_NUMBER = r"[0-9]{1,9}(?:\.[0-9]{1,9})?"
_PARAMETER = re.compile(
    rf"(?:(?P<before>{_NUMBER}) *\* *)?\$(?P<name>\w+)(?: *\* *(?P<after>{_NUMBER}))?(?: */ *(?P<divisor>{_NUMBER}))?"
)


class Wire(NamedTuple):
    name: str
    spec: dict[str, Any]
    sources: tuple[str, ...]
    outputs: tuple[str, ...]  # the values that it makes; the first has the wire's own name
    same_as: str | None  # an earlier wire whose module it runs again


class Copy(NamedTuple):
    """One copy of a block or a subgraph. `owner` is the path of the copy that holds its weights."""

    block: str
    options: dict[str, Any]
    owner: str | None = None


class Wiring:
    """`wires` in running order. For a name in the recipe, `names` gives its value and `copies` the blocks it runs."""

    def __init__(self, recipe: Recipe) -> None:
        self._recipe = recipe
        self._visits = 0
        self.copies: dict[str, list[Copy]] = {}
        self.wires: list[Wire] = []
        self.names = {INPUT: INPUT}
        self.output = self._graph(recipe.nodes, {INPUT: INPUT}, recipe.params, "", None, 0)

    def _graph(
        self,
        nodes: Mapping[str, Node],
        inputs: dict[str, str],
        params: dict[str, Any],
        prefix: str,
        owner: str | None,
        depth: int,
    ) -> str:
        """`owner` is an earlier copy of this subgraph, whose weights this one shares."""
        previous = next(iter(inputs.values()))
        for name, node in nodes.items():
            with blamed(f"node {prefix + name!r}"):
                if name in inputs:
                    raise LowlightError("that name belongs to an input")
                sources = [previous] if node.sources is None else self._sources(node.sources, inputs, prefix, nodes)
                copies = self._copies_of(node, params, prefix, nodes, depth)
            if owner is not None:
                copies = self.copies[f"{owner}.{name}"]
            # Numbered by how the recipe is written, so that changing a count keeps the weights' names.
            numbered = node.repeat != 1 or len(copies) != 1
            paths = [prefix + (f"{name}.{index}" if numbered else name) for index in range(len(copies))]
            outputs = []
            for path, copy in zip(paths, copies, strict=True):
                sources[0] = self._instance(path, copy, tuple(sources), depth)
                outputs.append(sources[0])
            if node.collect and len(outputs) > 1:
                sources[0] = self._instance(f"{prefix}{name}.all", Copy("concat", {}), tuple(outputs), depth)
            self.copies[prefix + name] = [self.copies[path][0] for path in paths]
            self.names[prefix + name] = previous = sources[0]
        return previous

    def _sources(
        self, sources: str | list[str], inputs: dict[str, str], prefix: str, nodes: Mapping[str, Node]
    ) -> list[str]:
        names = [sources] if isinstance(sources, str) else sources
        if not names:
            raise LowlightError("`from` is empty")
        for name in names:
            if name not in inputs and prefix + name not in self.names:
                raise _not_found("from", name, [*inputs, *_inside(prefix, self.names)], nodes)
        return [inputs[name] if name in inputs else self.names[prefix + name] for name in names]

    def _copies_of(
        self, node: Node, params: dict[str, Any], prefix: str, nodes: Mapping[str, Node], depth: int
    ) -> list[Copy]:
        options = substitute(dict(node.model_extra or {}), params)
        repeat = substitute(node.repeat, params)
        if node.same_as is None:
            copies = [Copy(self._checked_block(substitute(node.block, params), options), options)]
        elif node.block is not None or options:
            raise LowlightError(f"it takes its block and options from {node.same_as!r}, and can have none of its own")
        elif prefix + node.same_as in self.copies:
            copies = self.copies[prefix + node.same_as]
        else:
            raise _not_found("same_as", node.same_as, _inside(prefix, self.copies), nodes)
        if type(repeat) is not int or repeat < 0:
            raise LowlightError(f"repeat must be a whole number from 0 up, not {repeat!r}")
        self._visits += max(repeat * len(copies), 1)
        if self._visits > MAX_NODES or depth > MAX_NESTING:
            raise LowlightError(f"a recipe may have {MAX_NODES} nodes, in subgraphs {MAX_NESTING} deep, at most")
        return copies * repeat

    def _checked_block(self, block: Any, options: dict[str, Any]) -> str:
        if not isinstance(block, str):
            hints = [unknown("key", key, [*WIRING_KEYS, "same_as"]) for key in options]
            near = (hint for hint in hints if "mean 'block'" in hint or "mean 'same_as'" in hint)
            raise LowlightError(next(near, "needs a `block`"))
        if subgraph := self._recipe.subgraphs.get(block):
            for key in options:
                if key not in subgraph.params:
                    raise LowlightError(unknown("key", key, [*subgraph.params, *WIRING_KEYS]))
        elif block not in BLOCKS:
            raise unknown_block(block, self._recipe.subgraphs)
        return block

    def _instance(self, path: str, copy: Copy, sources: tuple[str, ...], depth: int) -> str:
        block, options, owner = copy
        self.copies[path] = [Copy(block, options, owner or path)]
        subgraph = self._recipe.subgraphs.get(block)
        if subgraph is None:
            self.wires.append(Wire(path, {"block": block} | options, sources, self._outputs(path, block), owner))
            return path
        if len(sources) != len(subgraph.inputs):
            inputs = ", ".join(subgraph.inputs)
            raise LowlightError(f"node {path!r}: {block} takes the inputs ({inputs}), but is given {len(sources)}")
        params = self._recipe.params | substitute(subgraph.params, self._recipe.params) | options
        given = dict(zip(subgraph.inputs, sources, strict=True))
        self.names[path] = self._graph(subgraph.nodes, given, params, f"{path}.", owner, depth + 1)
        return self.names[path]

    def _outputs(self, path: str, block: str) -> tuple[str, ...]:
        """Name a block's outputs. The node's own name stands for the first."""
        declared = getattr(BLOCKS[block], "outputs", ())  # a plain module may use that name for anything
        names = [f"{path}.{output}" for output in declared] if isinstance(declared, tuple | list) else []
        values = (path, *names[1:])
        self.names.update(zip(names, values, strict=False))
        self.names[path] = path
        return values


def _inside(prefix: str, paths: Iterable[str]) -> list[str]:
    return [path.removeprefix(prefix) for path in paths if path.startswith(prefix)]


def _not_found(key: str, name: str, known: list[str], nodes: Mapping[str, Node]) -> LowlightError:
    node = name.partition(".")[0]
    if node in nodes and node not in known:
        return LowlightError(f"{key}: {node!r} does not come before it, and `{key}` only looks backwards")
    near = [other for other in known if "." not in other or other.startswith(f"{node}.")]
    return LowlightError(f"{key}: {unknown('node', name, near)}")


def substitute(value: Any, params: dict[str, Any]) -> Any:
    """Replace each "$name" or "2*$name" by its value, and refuse what is too large to be meant."""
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
        if expand and isinstance(item, str) and re.match(r"[-+*/().0-9 ]*\$", item):
            return visit(_parameter(item, params), expand=False)
        if isinstance(item, int) and abs(item) > MAX_NUMBER:
            raise LowlightError(f"{item} is too large: whole numbers in a node go up to {MAX_NUMBER}")
        if not isinstance(item, str | int | float | None):
            raise LowlightError(f"an option is a number, text, list or mapping, not {type(item).__name__}")
        return item

    return visit(value, expand=True)


def _parameter(text: str, params: dict[str, Any]) -> Any:
    """The value of a parameter, or of a multiple of one. A whole multiple of a whole number is a whole number."""
    found = _PARAMETER.fullmatch(text)
    if found is None:
        raise LowlightError(f"{text!r:.60} is no parameter or multiple of one; write $name, 2*$name or $name/2")
    if found["name"] not in params:
        raise LowlightError(unknown("parameter", found["name"], params))
    value = params[found["name"]]
    if text == "$" + found["name"]:
        return value
    if type(value) not in (int, float) or not abs(value) <= MAX_NUMBER:
        raise LowlightError(f"{text}: only a number up to {MAX_NUMBER} has multiples, not {value!r:.60}")
    before, after, divisor = (Fraction(found[part] or 1) for part in ("before", "after", "divisor"))
    if divisor == 0:
        raise LowlightError(f"{text} divides by zero")
    multiple = Fraction(value) * before * after / divisor
    return int(multiple) if type(value) is int and multiple.denominator == 1 else float(multiple)
