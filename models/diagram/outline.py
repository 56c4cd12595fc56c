"""What a diagram shows: the nodes as the recipe writes them, with repeats rolled up and each subgraph once."""

import inspect
import json
from collections.abc import Mapping, Sequence
from fractions import Fraction
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn

from ...blocks.graph import Step, steps_needed
from ..defaults import changed_defaults
from ..network import Network
from ..schema import Node
from ..wiring import INPUT, Copy, Wiring


class Arrow(NamedTuple):
    source: str
    label: str


class Box(NamedTuple):
    name: str
    shapes: list[str]
    scale: Fraction | None
    block: str = ""  # an input has none
    notes: Sequence[str] = ()
    copies: int = 1
    is_subgraph: bool = False
    reaches_output: bool = True
    arrows: Sequence[Arrow] = ()


class Panel(NamedTuple):
    """The recipe's own nodes, or those of a subgraph with the shapes that it has at `path`, where it is first used."""

    subgraph: str
    path: str
    boxes: list[Box]


class Outline:
    def __init__(self, model: Network) -> None:
        self._model, self._recipe = model, model.recipe
        self._copies, self._defaults = Wiring(model.recipe).copies, changed_defaults(model.recipe)
        self._steps = {step.name: step for step in model.steps}
        self._needed = self._nodes_needed()
        self._sizes = _sample_sizes(model)
        self.panels: dict[str, Panel] = {}
        self._add_panel("", "", self._recipe.nodes, {INPUT: INPUT})

    def _nodes_needed(self) -> set[tuple[str, str]]:
        """The subgraph and name of each node that the output depends on, in any use of that subgraph."""
        needed = set()
        for step in steps_needed(self._model.steps, [self._model.output]):
            parts = step.name.split(".")
            for index, name in enumerate(parts):
                around = self._copies.get(".".join(parts[:index]))
                needed.add((around[0].block if around else "", name))
        return needed

    def _add_panel(self, subgraph: str, path: str, nodes: Mapping[str, Node], inputs: dict[str, str]) -> None:
        """`inputs` gives the network's value for each of the panel's inputs."""
        prefix, layouts = path and f"{path}.", self._model.layouts
        boxes = [Box(name, [self._shape(value)], layouts[value].scale) for name, value in inputs.items()]
        self.panels[subgraph] = Panel(subgraph, path, boxes)
        previous = boxes[0].name
        for name, node in nodes.items():
            written = previous if node.sources is None else node.sources
            sources = [written] if isinstance(written, str) else written
            copies = self._copies[prefix + name]
            box = self._box(prefix, name, node, copies, sources)
            boxes.append(box._replace(reaches_output=not copies or (subgraph, name) in self._needed))
            previous = name
            if copies and (inner := self._recipe.subgraphs.get(copies[0].block)) and copies[0].block not in self.panels:
                values = [inputs.get(source) or self._model.names[prefix + source] for source in sources]
                given = dict(zip(inner.inputs, values, strict=True))
                self._add_panel(copies[0].block, str(copies[0].owner), inner.nodes, given)

    def _box(self, prefix: str, name: str, node: Node, copies: list[Copy], sources: list[str]) -> Box:
        value = self._model.names[prefix + name]
        shapes, scale = [self._shape(value)], self._model.layouts[value].scale
        if not copies:
            return Box(name, shapes, scale, "left out (repeat: 0)", arrows=_arrows(sources[:1], []))
        block, options, owner = copies[0]
        if subgraph := self._recipe.subgraphs.get(block):
            arguments = subgraph.inputs
        else:
            module = self._model.node(str(owner))
            arguments, options = _arguments(module), self._defaults.get(block, {}) | options
            if isinstance(module, nn.Conv2d) and block == "conv":
                options = {"kernel": "x".join(map(str, module.kernel_size))} | _without(options, "kernel")
            if value in self._steps and len(outputs := self._steps[value].outputs) > 1:
                titles: Any = module.outputs
                shapes = [f"{title}: {self._shape(output)}" for title, output in zip(titles, outputs, strict=True)]
        # The shape gives the channels, and initial values are no part of the architecture.
        notes = [_option(*item) for item in _without(options, "channels", "init_scale", "init_bias").items()]
        if node.same_as:
            notes = [f"weights of {node.same_as}"]
        if node.collect and len(copies) > 1:
            notes.append("all outputs concatenated")
        return Box(name, shapes, scale, block, notes, len(copies), bool(subgraph), arrows=_arrows(sources, arguments))

    def _shape(self, value: str) -> str:
        channels, scale, _ = self._model.layouts[value]
        sides = self._sizes[value] if scale is None else [_side(side, scale) for side in "HW"]
        return " \N{MULTIPLICATION SIGN} ".join(map(str, [channels, *sides]))


@torch.no_grad()
def _sample_sizes(model: Network) -> dict[str, Sequence[int]]:
    """Only a run tells the height and width of the values whose size is fixed."""
    sizes: dict[str, Sequence[int]] = {}

    def measured(step: Step, *inputs: Tensor) -> Any:
        output = getattr(model, step.attribute)(*inputs)
        for name, x in zip(step.outputs, output if len(step.outputs) > 1 else [output], strict=True):
            sizes[name] = x.shape[2:]
        return output

    model.run_sample(measured)
    return sizes


def _side(letter: str, scale: Fraction) -> str:
    text = letter if scale.numerator == 1 else f"{scale.numerator}{letter}"
    return text if scale.denominator == 1 else f"{text}/{scale.denominator}"


def _without(options: dict[str, Any], *keys: str) -> dict[str, Any]:
    return {key: value for key, value in options.items() if key not in keys}


def _option(key: str, value: Any) -> str:
    return f"{key}: {value if isinstance(value, str) else json.dumps(value, ensure_ascii=False)}"


def _arguments(module: nn.Module) -> list[str]:
    parameters = inspect.signature(module.forward).parameters.values()
    return [parameter.name for parameter in parameters if parameter.kind is parameter.POSITIONAL_OR_KEYWORD]


def _arrows(sources: list[str], arguments: list[str]) -> list[Arrow]:
    """A label says which part of its source an arrow carries and, where a block takes several, which argument it is."""
    arrows = []
    for index, source in enumerate(sources):
        node, _, part = source.partition(".")
        argument = arguments[index] if len(sources) > 1 and index < len(arguments) else ""
        arrows.append(Arrow(node, " as ".join(filter(None, [part and f".{part}", argument]))))
    return arrows
