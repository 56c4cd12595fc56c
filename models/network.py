"""The one model class: it runs whatever graph a recipe wires."""

import math
from collections.abc import Collection, Iterator, Sequence
from contextlib import contextmanager
from fractions import Fraction
from functools import partial
from typing import NamedTuple, Self, cast

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from ..blocks import AICEB, AANBlock, Block, Conv
from ..blocks.base import fuses
from ..blocks.registry import build_block
from ..blocks.statistics import MEASURED, statistics_from, whole_image
from ..common.errors import LowlightError, unknown
from ..kernels import use_backend
from ..kernels.layers import Origin, in_bands, laid_out, note_origin
from .schema import Recipe
from .stages import Promise, Stage, plan_stages, promise_of
from .wiring import INPUT, Wiring

MAX_PARAMETERS = 200_000_000
MAX_MODULES = 20_000
MAX_CHANNELS = 16_384
MAX_MULTIPLE = 256
MAX_SCALE = 8


class Layout(NamedTuple):
    """Of a node's output. `scale` is None at a fixed size; `reach`, in the photo's pixels, is None if unknown."""

    channels: int
    scale: Fraction | None
    reach: Fraction | None


class Step(NamedTuple):
    name: str
    block: str
    attribute: str
    sources: tuple[str, ...]
    spent: tuple[str, ...]  # values that nothing later reads
    on_photo: bool  # False if all its inputs have a fixed size


@contextmanager
def _blamed(node: str) -> Iterator[None]:
    try:
        yield
    except (ValueError, RuntimeError, TypeError) as error:
        raise LowlightError(f"node {node!r}: {str(error).splitlines()[0]}") from error


class Network(nn.Module):
    """Maps (N, 3, H, W) sRGB in [0, 1] to the same shape, for any H and W. The output is not clamped.

    Attributes:
        multiple: inside `forward`, the sides are padded to a multiple of this.
        reach: pixels of context that an output pixel needs on each side, or None if a block does not say.
    """

    def __init__(self, recipe: Recipe) -> None:
        super().__init__()
        self.recipe, self.is_folded = recipe, False
        wiring = Wiring(recipe)
        self.names, self.output = wiring.names, wiring.output
        self.layouts = {INPUT: Layout(3, Fraction(1), Fraction(0))}
        last_reader = {source: wire.name for wire in wiring.wires for source in wire.sources}
        self.steps: list[Step] = []
        parameters = modules = 0
        for name, spec, sources in wiring.wires:
            inputs = [self.layouts[source] for source in sources]
            with _blamed(name):
                block = build_block(spec, [layout.channels for layout in inputs])
                self.layouts[name] = _layout(block, inputs)
                parameters += sum(parameter.numel() for parameter in block.parameters())
                modules += sum(1 for _ in block.modules())
                if parameters > MAX_PARAMETERS or modules > MAX_MODULES:
                    raise LowlightError(f"a model may have {MAX_PARAMETERS:,} parameters in {MAX_MODULES:,} modules")
            # The prefix keeps a node called `half` or `train` clear of nn.Module's methods.
            attribute = "node_" + name.replace(".", "__")
            self.add_module(attribute, block)
            spent = tuple({source for source in sources if last_reader[source] == name} - {self.output})
            on_photo = any(layout.scale is not None for layout in inputs)
            self.steps.append(Step(name, spec["block"], attribute, sources, spent, on_photo))

        channels, scale, reach = self.layouts[self.output]
        if channels != 3 or scale != 1:
            size = "a fixed size" if scale is None else f"scale {scale}"
            raise LowlightError(
                f"node {self.output!r}: the output needs 3 channels at scale 1, not {channels} at {size}"
            )
        self.multiple = math.lcm(*(layout.scale.denominator for layout in self.layouts.values() if layout.scale))
        if self.multiple > MAX_MULTIPLE:
            raise LowlightError(f"a recipe may shrink the image {MAX_MULTIPLE} times at most, not {self.multiple}")
        self.reach = None if reach is None else math.ceil(reach)
        self._plan: tuple[dict[str, Promise], list[Stage]] | None = None
        blocks = {step.name: getattr(self, step.attribute) for step in self.steps}
        for step in self.steps:
            for source in step.sources if getattr(blocks[step.name], "reads_planes", False) else ():
                if isinstance(maker := blocks.get(source), Conv):
                    maker.planar = True

    def node(self, name: str) -> nn.Module:
        """The block that a recipe's node was built into."""
        attributes = {step.name: step.attribute for step in self.steps}
        if self.names.get(name) not in attributes:
            raise LowlightError(unknown("node", name, attributes))
        return getattr(self, attributes[self.names[name]])

    def forward(self, x: Tensor) -> Tensor:
        return self.trace(x, ())[0]

    def trace(self, x: Tensor, names: Collection[str]) -> tuple[Tensor, dict[str, Tensor]]:
        """The output, and the values of the named nodes (which keep any padding)."""
        if x.ndim != 4 or x.shape[1] != 3 or not x.is_floating_point():
            raise LowlightError(f"a model takes floats shaped (N, 3, H, W), not {x.dtype} shaped {tuple(x.shape)}")
        for name in names:
            if name not in self.names:
                raise LowlightError(unknown("node", name, self.names))
        kept = {self.names[name] for name in names}
        height, width = x.shape[2:]
        values = {INPUT: self._padded(laid_out(x, planar=True))}
        if not kept and fuses(self, x):
            self._run_stages(values)
        else:
            self._run_steps(self.steps, values, kept)
        output = values[self.output]
        if self.multiple > 1:
            output = output.narrow(2, 0, height).narrow(3, 0, width)
        return output, {name: values[self.names[name]] for name in names}

    def _padded(self, x: Tensor) -> Tensor:
        if self.multiple == 1:
            return x
        rows, columns = ((side + self.multiple - 1) // self.multiple * self.multiple - side for side in x.shape[2:])
        if not torch.compiler.is_compiling() and rows == columns == 0:
            return x
        return F.pad(x, (0, columns, 0, rows), mode="replicate")

    def _run_steps(self, steps: Sequence[Step], values: dict[str, Tensor], kept: Collection[str] = ()) -> None:
        for step in steps:
            values[step.name] = self._run(step, [values[source] for source in step.sources])
            for source in step.spent:
                if source not in kept:
                    del values[source]

    def _run_stages(self, values: dict[str, Tensor]) -> None:
        height, width = values[INPUT].shape[2:]
        for stage in self._stages():
            inputs = [values[source] for source in stage.sources]
            blocks = [self._modules[step.attribute] for step in stage.steps]
            if stage.reduces:
                output = cast(Conv, blocks[1]).of_joined([values[source] for source in stage.steps[0].sources])
            elif stage.margin is None or [type(block) for block in blocks] == [Conv]:  # which bands itself if need be
                output = self._run_stage(stage, *inputs)
            else:
                widest, rows = int(stage.widest * height * width), height // stage.multiple
                output = in_bands(partial(self._run_stage, stage), inputs, widest, stage.margin, rows)
            if len(blocks) == 1 and isinstance(conv := blocks[0], Conv) and self._composable(conv, stage.steps[0].name):
                note_origin(output, Origin(inputs[0], conv.weight, conv.bias))
            values[stage.steps[-1].name] = output
            del inputs, output
            for source in stage.spent:
                del values[source]

    def _composable(self, conv: Conv, name: str) -> bool:
        """Whether later convolutions may read through this one. No block that might change either map may see it."""
        if not conv.is_linear or 4 * conv.weight.shape[1] > conv.out_channels or name == self.output:
            return False
        maps = {name, *next(step.sources for step in self.steps if step.name == name)}
        readers = [self._modules[step.attribute] for step in self.steps if not maps.isdisjoint(step.sources)]
        return all(type(block) in (AANBlock, AICEB) or promise_of(block) for block in readers)

    def _run_stage(self, stage: Stage, *inputs: Tensor) -> Tensor:
        values = dict(zip(stage.sources, inputs, strict=True))
        self._run_steps(stage.steps, values)
        return values[stage.steps[-1].name]

    def _stages(self) -> list[Stage]:
        """Planned again if a block has been replaced by one that promises something else."""
        blocks = {step.name: self._modules[step.attribute] for step in self.steps}
        promises = {name: promise for name, block in blocks.items() if (promise := promise_of(block))}
        if self._plan is None or self._plan[0] != promises:
            self._plan = promises, plan_stages(self.steps, self.layouts, promises, self.output)
        return self._plan[1]

    def _run(self, step: Step, inputs: list[Tensor]) -> Tensor:
        block = getattr(self, step.attribute)
        if step.on_photo or whole_image() is MEASURED:
            return block(*inputs)
        with statistics_from(MEASURED):  # what has a fixed size is whole already, even in a tile
            return block(*inputs)

    def folded(self) -> Self:
        self.is_folded = True
        return self

    @torch.no_grad()
    @use_backend("auto")  # the check runs on the CPU, which a backend that the caller has named may refuse
    def verify(self) -> None:
        """Run a small image, to catch inputs that do not fit together and blocks that misdeclare their output."""
        training = self.training
        self.eval()
        height, width = (self.multiple * math.ceil(side / self.multiple) for side in (24, 40))
        values = {INPUT: torch.full((1, 3, height, width), 0.25)}
        for step in self.steps:
            channels, scale, _ = self.layouts[step.name]
            inputs = [values[source] for source in step.sources]
            with _blamed(step.name):
                sizes = {self.layouts[source].scale for source in step.sources} - {None}
                try:
                    output = values[step.name] = self._run(step, inputs)
                except RuntimeError as error:
                    if len(sizes) > 1:
                        raise LowlightError(
                            f"its inputs have different scales: {', '.join(map(str, sizes))}"
                        ) from error
                    raise
                if output.shape[1] != channels:
                    raise LowlightError(f"it gives {output.shape[1]} channels, but its out_channels is {channels}")
                if scale is not None and output.shape[2:] != (height * scale, width * scale):
                    raise LowlightError(f"it gives size {tuple(output.shape[2:])}, which is not its declared scale")
        self.train(training)


def _layout(block: nn.Module, inputs: list[Layout]) -> Layout:
    """From what the block declares. A plain nn.Module keeps its first input's shape and has an unknown reach."""
    channels = getattr(block, "out_channels", inputs[0].channels)
    own_scale, own_reach = getattr(block, "scale", 1), getattr(block, "reach", None)
    if not isinstance(block, Block):
        own_scale = own_scale if isinstance(own_scale, Fraction) else 1  # there, `scale` may be anything
    grids = [layout.scale for layout in inputs if layout.scale is not None]
    scale = (
        None if own_scale is None or not grids else grids[0] * Fraction(own_scale).limit_denominator(MAX_MULTIPLE**2)
    )
    if channels > MAX_CHANNELS or (scale or 1) > MAX_SCALE:
        raise LowlightError(f"a node may have {MAX_CHANNELS} channels and {MAX_SCALE} times the photo's size at most")
    reaches = [layout.reach for layout in inputs if layout.reach is not None]
    if len(reaches) < len(inputs) or (grids and own_reach is None):
        return Layout(channels, scale, None)
    return Layout(channels, scale, max(reaches) + (own_reach / grids[0] if own_reach and grids else 0))


def build_network(recipe: Recipe) -> Network:
    """A checked network with fresh weights."""
    with torch.device("meta"):  # the limits are enforced before any memory is taken
        Network(recipe)
    network = Network(recipe)
    network.verify()
    return network
