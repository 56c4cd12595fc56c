"""The one model class: it runs whatever graph a recipe wires."""

import math
from collections.abc import Callable, Collection, Iterator
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from typing import Any
from weakref import WeakSet

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..blocks.graph import INPUT, Blocks, Layout, Step, run_steps, steps_needed
from ..blocks.overview import Overview
from ..blocks.registry import block_defaults, build_block
from ..common.errors import LowlightError, unknown
from ..fastpath import GraphRewriter
from ..kernels import use_backend
from .defaults import changed_defaults, with_all_defaults
from .layouts import MAX_CHECK_BYTES, MAX_MULTIPLE, output_layouts, photo_multiple, working_values
from .schema import Recipe
from .wiring import Wire, Wiring

MAX_PARAMETERS = 200_000_000
MAX_MODULES = 20_000


@contextmanager
def _blamed(node: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, TypeError) as error:
        cause = str(error).partition("\n")[0] or type(error).__name__
        raise LowlightError(f"node {node!r}: {cause}") from error


def _attribute(node: str) -> str:
    """The prefix keeps a node called `half` or `train` clear of nn.Module's methods."""
    return "node_" + node.replace(".", "__")


class Network(nn.Module):
    """Maps (N, 3, H, W) sRGB in [0, 1] to the same shape, for any H and W. The output is not clamped.

    Attributes:
        multiple: inside `forward`, the sides are padded to a multiple of this.
        reach: pixels of context that an output pixel needs on each side, or None if a block does not say.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.is_folded, self.multiple = False, 1
        wiring = Wiring(recipe)
        self.names, self.output = wiring.names, wiring.output
        self.layouts = {INPUT: Layout(3, Fraction(1), Fraction(0))}
        self.steps: list[Step] = []
        # An overview of the photo is taken before padding, which would shift it by a share that depends on the size.
        self.before_padding: set[str] = set()
        with block_defaults(changed_defaults(recipe)) as built:
            self._add_nodes(wiring.wires)
        self.recipe = with_all_defaults(recipe, built)

        channels, scale, reach = self.layouts[self.output]
        if channels != 3 or scale != 1:
            size = "a fixed size" if scale is None else f"scale {scale}"
            raise LowlightError(
                f"node {self.output!r}: the output needs 3 channels at scale 1, not {channels} at {size}"
            )
        if self.multiple > MAX_MULTIPLE:
            raise LowlightError(f"a recipe may shrink the image {MAX_MULTIPLE} times at most, not {self.multiple}")
        self.reach = None if reach is None else math.ceil(reach)
        self._rewrite = GraphRewriter()

    def _add_nodes(self, wires: list[Wire]) -> None:
        in_channels: dict[str, list[int]] = {}
        parameters = modules = 0
        for name, spec, sources, outputs, same_as in wires:
            inputs, attribute = [self.layouts[source] for source in sources], _attribute(same_as or name)
            in_channels[name] = [layout.channels for layout in inputs]
            with _blamed(name):
                if same_as is None:
                    block = build_block(spec, in_channels[name])
                    self.add_module(attribute, block)
                    parameters += sum(parameter.numel() for parameter in block.parameters())
                elif in_channels[name] != in_channels[same_as]:
                    raise LowlightError(f"{same_as!r} takes {in_channels[same_as]} channels, not {in_channels[name]}")
                block = self.get_submodule(attribute)
                modules += sum(1 for _ in block.modules())
                if parameters > MAX_PARAMETERS or modules > MAX_MODULES:
                    raise LowlightError(f"a model may have {MAX_PARAMETERS:,} parameters in {MAX_MODULES:,} modules")
                self.layouts.update(zip(outputs, output_layouts(block, inputs, len(outputs)), strict=True))
                self.multiple = math.lcm(self.multiple, photo_multiple(block, inputs, self.layouts[name]))
            on_photo = any(layout.scale is not None for layout in inputs)
            self.steps.append(Step(name, spec["block"], attribute, sources, outputs, on_photo))
            if isinstance(block, Overview) and sources == (INPUT,):
                self.before_padding.add(name)

    def node(self, name: str) -> nn.Module:
        """The block that a recipe's node was built into."""
        attributes = {output: step.attribute for step in self.steps for output in step.outputs}
        if self.names.get(name) not in attributes:
            raise LowlightError(unknown("node", name, attributes))
        return getattr(self, attributes[self.names[name]])

    def upstream(self, names: Collection[str]) -> list[nn.Module]:
        """The blocks of these nodes, and of all that they depend on."""
        return [getattr(self, step.attribute) for step in steps_needed(self.steps, self._values_of(names))]

    def forward(self, x: Tensor) -> Tensor:
        return self.trace(x, ())[0]

    def trace(self, x: Tensor, names: Collection[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """The output, and the values of the named nodes (which keep any padding)."""
        values = self.features(x, [self.output, *names])
        output = values[self.output]
        if self.multiple > 1 and (torch.compiler.is_compiling() or output.shape[2:] != x.shape[2:]):
            output = output.narrow(2, 0, x.shape[2]).narrow(3, 0, x.shape[3])
        return output, {name: values[name] for name in names}

    def features(self, x: Tensor, names: Collection[str]) -> dict[str, Tensor]:
        """The values of the named nodes, with any padding. Only the nodes that they depend on are run."""
        if x.ndim != 4 or x.shape[1] != 3 or not x.is_floating_point():
            raise LowlightError(f"a model takes floats shaped (N, 3, H, W), not {x.dtype} shaped {tuple(x.shape)}")
        kept = self._values_of(names)
        found = self._rewrite.run(self, x, kept)
        if found is None:
            steps = steps_needed(self.steps, kept)
            values = self._run({step.name: getattr(self, step.attribute) for step in steps}, steps, x, kept)
            found = [values[name] for name in kept]
        return dict(zip(names, found, strict=True))

    def run_each(self, x: Tensor, call: Callable[..., Any]) -> None:
        """Run every node, whether the output needs it or not, by `call(step, *inputs)` and without the fast path."""
        self._run({step.name: partial(call, step) for step in self.steps}, self.steps, x, [])

    @use_backend("auto")  # a backend that the caller has named may refuse the model's device
    def run_sample(self, call: Callable[..., Any]) -> None:
        """`run_each` on a small image of dark noise."""
        x = torch.rand(1, 3, *self._sample_size(), generator=torch.Generator().manual_seed(0), device="cpu") / 2
        self.run_each(x.to(next(self.parameters(), x)), call)

    def _sample_size(self) -> list[int]:
        return [self.multiple * math.ceil(side / self.multiple) for side in (24, 40)]

    def _values_of(self, names: Collection[str]) -> list[str]:
        for name in names:
            if name not in self.names:
                raise LowlightError(unknown("node", name, self.names))
        return [self.names[name] for name in names]

    def _run(self, blocks: Blocks, steps: list[Step], x: Tensor, kept: list[str]) -> dict[str, Tensor]:
        early = [step for step in steps if step.name in self.before_padding]
        later = [step for step in steps if step.name not in self.before_padding]
        return run_steps(blocks, later, {**run_steps(blocks, early, {INPUT: x}), INPUT: self.padded(x)}, kept)

    def padded(self, x: Tensor) -> Tensor:
        """`x` with its last row and column repeated, up to a multiple of `multiple`."""
        if self.multiple == 1:
            return x
        rows, columns = ((side + self.multiple - 1) // self.multiple * self.multiple - side for side in x.shape[2:])
        if not torch.compiler.is_compiling() and rows == columns == 0:
            return x
        return F.pad(x, (0, columns, 0, rows), mode="replicate")

    @torch.no_grad()
    def verify(self) -> None:
        """Run a small image, to catch inputs that do not fit together and blocks that misdeclare their output."""
        alive: WeakSet[torch.UntypedStorage] = WeakSet()

        def checked(step: Step, *inputs: Tensor) -> Any:
            block = getattr(self, step.attribute)
            with _blamed(step.name):
                needed = sum(map(len, alive)) + 4 * working_values(block, [x.shape for x in inputs])
                if needed > MAX_CHECK_BYTES:
                    raise LowlightError(
                        f"its maps would take {needed >> 20:,} MiB for even a tiny image, "
                        f"and the limit is {MAX_CHECK_BYTES >> 20} MiB"
                    )
                try:
                    output = block(*inputs)
                except RuntimeError as error:
                    if len(scales := {self.layouts[source].scale for source in step.sources} - {None}) > 1:
                        listed = ", ".join(map(str, scales))
                        raise LowlightError(f"its inputs have different scales: {listed}") from error
                    raise
                maps = output if isinstance(output, tuple | list) else [output]
                if len(maps) != len(step.outputs):
                    raise LowlightError(f"it gives {len(maps)} outputs, but names {len(step.outputs)} in `outputs`")
                for name, x in zip(step.outputs, maps, strict=True):
                    self._check_shape(x, self.layouts[name])
                    alive.add(x.untyped_storage())
            self._rewrite.verify(step, block, inputs, maps)
            return output

        training = self.training
        self.eval().run_sample(checked)
        self.train(training)

    def _check_shape(self, x: Tensor, layout: Layout) -> None:
        if x.shape[1] != layout.channels:
            raise LowlightError(f"it gives {x.shape[1]} channels, but its out_channels is {layout.channels}")
        if layout.scale is not None and list(x.shape[2:]) != [side * layout.scale for side in self._sample_size()]:
            raise LowlightError(f"it gives size {tuple(x.shape[2:])}, which is not its declared scale")


def build_network(recipe: Recipe) -> Network:
    """A checked network with fresh weights."""
    with torch.device("meta"):  # the limits are enforced before any memory is taken
        Network(recipe)
    network = Network(recipe)
    network.verify()
    return network
