"""Rewrites a network's steps into fewer and faster ones, for the same executor."""

from collections import Counter
from collections.abc import Sequence
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.overrides import has_torch_function_unary

from ..blocks.graph import INPUT, Blocks, Step, run_steps, steps_needed
from ..blocks.statistics import MEASURED, whole_image
from ..common.torch_internals import children, is_intercepted
from . import bands
from .batched_weights import prepare_weights
from .capture import Function, capture
from .convolution import MAX_DIRECT_OUTPUTS, FastConv, conv_of_concat, is_linear, write_nchw
from .copying import to_format
from .fusion import fuse_pairs
from .native import NCHW, are_plain_float32
from .rewrites.aan import FastAANBlock, FastAICEB, run_composed
from .rewrites.concat import FastConcat
from .rewrites.multiply import FastMultiply
from .snapshot import Snapshot
from .stages import LocalStep, Stage, plan_stages
from .table import REWRITES, is_pure, is_reusable, margin_of, rewritten

# Capturing costs several calls' overhead, so it waits for a size to come back. Large images have nothing to gain.
CALLS_BEFORE_CAPTURE, MAX_CAPTURED_PIXELS, MOST_SIZES = 2, 1 << 20, 16
_BUILT_IN = (f"{__name__.partition('.')[0]}.", "torch.nn.modules.")


class Plan:
    """The stand-ins for a network's blocks, and the stages that they run in. It serves one call at a time.

    Attributes:
        is_built_in: whether it is for inference in float32, and runs only the zoo's code and PyTorch's.
    """

    def __init__(
        self, network: Any, photo: Tensor, kept: list[str], left_plain: list[str], known_stages: dict[Any, Any]
    ) -> None:
        self.kept, self._children = kept, children(network)
        needed = steps_needed(network.steps, kept)
        originals = {step.name: getattr(network, step.attribute) for step in needed}
        # It is taken first, so that it notices a change that is made meanwhile.
        self._snapshot = snapshot = None if torch.is_grad_enabled() else Snapshot(originals.values())
        blocks = {name: block if name in left_plain else rewritten(block) for name, block in originals.items()}
        modules = [module for block in blocks.values() for module in block.modules()]
        self._early = [step for step in needed if step.name in network.before_padding]
        steps = [step for step in needed if step.name not in network.before_padding]
        _prepare(blocks, steps, [conv for conv in modules if type(conv) is FastConv], photo)

        local = {
            step.name: LocalStep(margin, type(block) is FastConcat, _joins_parts(block), vars(block).get("scale", 1))
            for step in steps
            if (margin := margin_of(block := blocks[step.name])) is not None and len(step.outputs) == 1
        }
        self._functions = {name: block.forward if is_pure(block) else block for name, block in blocks.items()}
        if snapshot:
            steps = fuse_pairs(_compose(blocks, steps, self._functions), blocks, kept, self._functions, local)
        key, self._stages = known_stages.get("latest", (None, []))
        if key != (steps, local, kept):
            self._stages = plan_stages(steps, network.layouts, local, kept)
            known_stages["latest"] = (steps, local, kept), self._stages
        self._blocks = blocks
        self._latest: tuple[object, Blocks, list[Step]] = None, {}, []
        self._calls: Counter[object] = Counter()
        self._captured: dict[object, Function | None] = {}

        self.is_built_in, self._attributes = False, []
        if snapshot:
            snapshot.watch(self._children, network.steps, left_plain, REWRITES)
            snapshot.watch_code_of(map(type, [*snapshot.modules, *modules]))
            floats = [weight for weight in snapshot.weights if weight.is_floating_point()]
            self.is_built_in = all(map(_is_built_in, snapshot.modules)) and are_plain_float32(*floats)
            self._attributes = list(map(vars, set(modules) - set(snapshot.modules)))
        self._is_reusable = snapshot is not None and all(map(is_reusable, snapshot.modules))
        self._counts, self._steps = list(map(len, self._attributes)), network.steps

    def holds_for(self, network: Any) -> bool:
        same = self._is_reusable and children(network) is self._children and network.steps is self._steps
        return same and self._snapshot is not None and self._snapshot.holds()

    def run(self, network: Any, photo: Tensor) -> Sequence[Tensor]:
        is_small = photo.numel() <= 3 * MAX_CAPTURED_PIXELS
        if not (self.is_built_in and is_small and whole_image() is MEASURED) or has_torch_function_unary(photo):
            return self._run(network, photo)
        key = photo.shape, photo.stride(), network.multiple
        if captured := self._captured.get(key):
            return captured(photo)
        if len(self._calls) >= MOST_SIZES and key not in self._calls:
            oldest = next(iter(self._calls))
            del self._calls[oldest]
            self._captured.pop(oldest, None)
        self._calls[key] += 1
        if self._calls[key] <= CALLS_BEFORE_CAPTURE or key in self._captured or self._snapshot is None:
            return self._run(network, photo)
        outputs, self._captured[key] = capture(partial(self._run, network), photo, self._snapshot.weights)
        return outputs

    def _run(self, network: Any, photo: Tensor) -> Sequence[Tensor]:
        try:
            values = run_steps(self._functions, self._early, {INPUT: photo})
            values[INPUT] = to_format(network.padded(photo), NCHW)
            run_steps(*self._schedule(values[INPUT].shape), values, self.kept)
            return [values[name] for name in self.kept]
        finally:
            self._forget_call()

    def _forget_call(self) -> None:
        """Drop the attributes that stand-ins have gained during a call, such as weights computed from others."""
        if list(map(len, self._attributes)) != self._counts:
            for attributes, count in zip(self._attributes, self._counts, strict=True):
                while len(attributes) > count:
                    attributes.popitem()

    def _schedule(self, size: Sequence[int]) -> tuple[Blocks, list[Step]]:
        """The steps to run on a photo of this size, and what to call for each."""
        if self._latest[0] != size:
            functions, steps = dict(self._functions), []
            for stage in self._stages:
                if function := self._as_function(stage, size):
                    functions[stage.as_step.name] = function
                steps += [stage.as_step] if function else stage.steps
            self._latest = size, functions, steps
        return self._latest[1:]

    def _as_function(self, stage: Stage, size: Sequence[int]) -> Any:
        """None if its steps are best run one by one."""
        name, sources, blocks = stage.as_step.name, stage.as_step.sources, self._functions
        last = self._blocks[name]
        if stage.is_concat_conv:
            return lambda *parts: conv_of_concat(last, parts)
        widest, rows, margin = int(stage.widest * size[2] * size[3]), size[2] // stage.multiple, stage.margin
        is_one_kernel = len(stage.steps) == 1 and type(last) in (FastConv, FastMultiply)  # it makes only its output
        if margin is None or is_one_kernel or bands.fits_one_band(widest * size[0]):
            return None

        def run(*inputs: Tensor) -> Tensor:
            return run_steps(blocks, stage.steps, dict(zip(sources, inputs, strict=True)))[name]

        def banded(*inputs: Tensor) -> Tensor:
            planned = zip(inputs, stage.heights, strict=True)
            if all(x.shape[2] == height * rows for x, height in planned if height):
                return bands.in_bands(run, inputs, widest, margin, rows)
            return run(*inputs)

        return banded


def _is_built_in(module: nn.Module) -> bool:
    homes = type(module).__module__, getattr(type(module).forward, "__module__", "")
    return all(home.startswith(_BUILT_IN) for home in homes) and not is_intercepted(module)


def _prepare(blocks: Blocks, steps: Sequence[Step], convs: Sequence[FastConv], photo: Tensor) -> None:
    """Tell the convolutions what they cannot see by themselves."""
    for step in steps:
        if hasattr(type(blocks[step.name]), "reads_nchw"):
            for source in step.sources:
                write_nchw(blocks.get(source))
    if not torch.is_grad_enabled():
        for conv in convs:
            conv.prepare_for_inference()
        return
    convs = prepare_weights(blocks.values(), photo)
    if not all(map(is_pure, blocks.values())):
        for conv in convs:
            vars(conv)["output_may_change"] = True


def _joins_parts(block: nn.Module) -> bool:
    """Whether it is a convolution that can read a concatenation from its parts."""
    if is_linear(block) and margin_of(block) == 0:
        return True
    dense = vars(block).get("dense")
    if type(block) is not FastConv or dense is None or block.writes_nchw:
        return False
    return dense.stride == 1 and dense.shape[0] > MAX_DIRECT_OUTPUTS


def _compose(blocks: Blocks, steps: Sequence[Step], functions: dict[str, Any]) -> list[Step]:
    """Give each AANBlock whose theta comes from a linear convolution that convolution's input too."""
    composed = []
    makers: dict[str, Step] = {}
    for step in steps:
        block = blocks[step.name]
        if not is_pure(block):
            makers.clear()  # it might change theta, or that input, in place
        elif is_linear(block):
            makers[step.name] = step
        elif type(block) in (FastAANBlock, FastAICEB) and (maker := makers.get(step.sources[1])):
            functions[step.name] = partial(run_composed, block, blocks[maker.name])
            step = step._replace(sources=(*step.sources, *maker.sources))
        composed.append(step)
    return composed
