"""Runs a network stage by stage, for inference on a CPU."""

from collections.abc import Mapping, Sequence
from functools import partial

from torch import Tensor

from ..blocks import AICEB, AANBlock, Conv
from ..kernels.layers import Origin, in_bands, note_origin
from .stages import Promise, Stage, plan_stages, promise_of
from .steps import Blocks, Layout, Step, run_steps
from .wiring import INPUT


class StageRunner:
    def __init__(self, steps: Sequence[Step], layouts: Mapping[str, Layout], output: str) -> None:
        self.steps, self.layouts, self.output = steps, layouts, output
        self._plan: tuple[dict[str, Promise], list[Stage]] | None = None

    def __call__(self, blocks: Blocks, values: dict[str, Tensor]) -> None:
        height, width = values[INPUT].shape[2:]
        for stage in self._stages(blocks):
            inputs = [values[source] for source in stage.sources]
            last = blocks[stage.steps[-1].attribute]
            alone = len(stage.steps) == 1
            if stage.reduces:
                output = last.of_joined([values[source] for source in stage.steps[0].sources])
            elif stage.margin is None or (alone and type(last) is Conv):  # which bands itself if need be
                output = _run_stage(blocks, stage, *inputs)
            else:
                widest, rows = int(stage.widest * height * width), height // stage.multiple
                output = in_bands(partial(_run_stage, blocks, stage), inputs, widest, stage.margin, rows)
            if alone and isinstance(last, Conv) and self._composable(blocks, stage.steps[0]):
                note_origin(output, Origin(inputs[0], last.weight, last.bias))
            values[stage.steps[-1].name] = output
            del inputs, output
            for source in stage.spent:
                del values[source]

    def _stages(self, blocks: Blocks) -> list[Stage]:
        """Planned again if a block has been replaced by one that promises something else."""
        promises = {step.name: promise for step in self.steps if (promise := promise_of(blocks[step.attribute]))}
        if self._plan is None or self._plan[0] != promises:
            self._plan = promises, plan_stages(self.steps, self.layouts, promises, self.output)
        return self._plan[1]

    def _composable(self, blocks: Blocks, step: Step) -> bool:
        """Whether later convolutions may read through this one. No block that might change either map may see it."""
        conv = blocks[step.attribute]
        if not conv.is_linear or 4 * conv.weight.shape[1] > conv.out_channels or step.name == self.output:
            return False
        maps = {step.name, *step.sources}
        readers = [blocks[other.attribute] for other in self.steps if not maps.isdisjoint(other.sources)]
        return all(type(block) in (AANBlock, AICEB) or promise_of(block) for block in readers)


def _run_stage(blocks: Blocks, stage: Stage, *inputs: Tensor) -> Tensor:
    values = dict(zip(stage.sources, inputs, strict=True))
    run_steps(blocks, stage.steps, values)
    return values[stage.steps[-1].name]
