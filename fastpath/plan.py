"""Rewrites a network's steps into fewer and faster ones, for the same executor."""

from collections import Counter
from collections.abc import Sequence
from functools import lru_cache, partial
from typing import Any

import torch
from torch import Tensor, nn

from ..blocks.graph import INPUT, Blocks, Step, run_steps, steps_needed
from ..blocks.statistics import MEASURED, whole_image
from ..common.torch_internals import children, in_function_mode, is_intercepted, is_profiling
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
from .rewrites.resampling import FastPixelShuffle, FastPixelUnshuffle, FastSkip
from .snapshot import Snapshot
from .stages import LocalStep, Stage, plan_stages
from .table import REWRITES, is_pure, is_reusable, margin_of, rewritten

# Capturing costs several calls' overhead, so it waits for a size to come back. Large images have nothing to gain.
CALLS_BEFORE_CAPTURE, MAX_CAPTURED_PIXELS, MOST_SIZES = 2, 1 << 20, 16
_MAKE_ONLY_THEIR_OUTPUT = FastConv, FastMultiply, FastPixelShuffle, FastPixelUnshuffle, FastSkip  # bands save nothing
_BUILT_IN = (f"{__name__.partition('.')[0]}.", "torch.nn.modules.")


class Plan:
    """The stand-ins for a network's blocks, and the stages that they run in. It serves one call at a time.

    Attributes:
        is_built_in: whether its weights are float32, and it runs only the zoo's code and PyTorch's.
    """

    def __init__(self, network: Any, kept: list[str], left_plain: list[str], for_many_calls: bool) -> None:
        self.kept, self.is_training = kept, torch.is_grad_enabled()
        self._children, self._steps = children(network), network.steps
        needed = steps_needed(network.steps, kept)
        originals = {step.name: getattr(network, step.attribute) for step in needed}
        # It is taken first, so that it notices a change that is made meanwhile.
        self._snapshot = Snapshot(originals.values() if for_many_calls else ())
        self._blocks = {name: block if name in left_plain else rewritten(block) for name, block in originals.items()}
        self._functions = {name: block.forward if is_pure(block) else block for name, block in self._blocks.items()}
        self._early = [step for step in needed if step.name in network.before_padding]
        self._stages = self._plan_stages(network, [step for step in needed if step.name not in network.before_padding])
        self._latest: tuple[object, Blocks, list[Step]] = None, {}, []
        self._calls: Counter[object] = Counter()
        self._captured: dict[object, Function | None] = {}
        self._is_reusable = self.is_built_in = False
        self._attributes: list[dict[str, Any]] = []
        self._counts: list[int] = []
        if for_many_calls:
            self._watch(left_plain)

    def _plan_stages(self, network: Any, steps: list[Step]) -> list[Stage]:
        blocks = self._blocks
        for step in steps:
            if hasattr(type(blocks[step.name]), "reads_nchw"):
                for source in step.sources:
                    write_nchw(blocks.get(source))
        for module in () if self.is_training else self._modules():
            if type(module) is FastConv:
                module.prepare_for_inference()
        local = {
            step.name: LocalStep(margin, type(block) is FastConcat, _joins_parts(block), vars(block).get("scale", 1))
            for step in steps
            if (margin := margin_of(block := blocks[step.name])) is not None and len(step.outputs) == 1
        }
        if not self.is_training:
            steps = fuse_pairs(_compose(blocks, steps, self._functions), blocks, self.kept, self._functions, local)
        return _cached_stages(tuple(steps), tuple(network.layouts.items()), tuple(local.items()), tuple(self.kept))

    def _modules(self) -> list[nn.Module]:
        return [module for block in self._blocks.values() for module in block.modules()]

    def _watch(self, left_plain: list[str]) -> None:
        """Make ready for later calls."""
        snapshot, modules = self._snapshot, self._modules()
        snapshot.watch(self._children, self._steps, left_plain, REWRITES)
        snapshot.watch_code_of(map(type, [*snapshot.modules, *modules]))
        floats = [weight for weight in snapshot.weights if weight.is_floating_point()]
        self.is_built_in = all(map(_is_built_in, snapshot.modules)) and are_plain_float32(*floats)
        self._is_reusable = all(map(is_reusable, snapshot.modules))
        self._attributes = list(map(vars, set(modules) - set(snapshot.modules)))
        self._counts = list(map(len, self._attributes))

    def holds_for(self, network: Any) -> bool:
        is_same = children(network) is self._children and network.steps is self._steps
        return self._is_reusable and is_same and self._snapshot.holds()

    def run(self, network: Any, photo: Tensor) -> Sequence[Tensor]:
        if not self._may_capture(photo):
            return self._run(network, photo)
        key = photo.shape, photo.stride(), network.multiple
        if captured := self._captured.get(key):
            return captured(photo)
        if len(self._calls) >= MOST_SIZES and key not in self._calls:
            oldest = next(iter(self._calls))
            del self._calls[oldest]
            self._captured.pop(oldest, None)
        self._calls[key] += 1
        if self._calls[key] <= CALLS_BEFORE_CAPTURE or key in self._captured:
            return self._run(network, photo)
        outputs, self._captured[key] = capture(partial(self._run, network), photo, self._snapshot.weights)
        return outputs

    def _may_capture(self, photo: Tensor) -> bool:
        if self.is_training or not self.is_built_in or photo.numel() > 3 * MAX_CAPTURED_PIXELS:
            return False
        return whole_image() is MEASURED and not (in_function_mode() or is_profiling())

    def _run(self, network: Any, photo: Tensor) -> Sequence[Tensor]:
        try:
            if self.is_training:
                convs = prepare_weights(self._blocks.values(), photo)
                for conv in () if all(map(is_pure, self._blocks.values())) else convs:
                    vars(conv)["output_may_change"] = True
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
            functions = dict(self._functions)
            steps: list[Step] = []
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
        is_one_kernel = len(stage.steps) == 1 and type(last) in _MAKE_ONLY_THEIR_OUTPUT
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


@lru_cache(maxsize=32)
def _cached_stages(steps: Sequence[Step], layouts: Any, local: Any, kept: Sequence[str]) -> list[Stage]:
    return plan_stages(steps, dict(layouts), dict(local), kept)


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
