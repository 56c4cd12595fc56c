"""Each node's shape, parameters and multiply-accumulates."""

from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from ..blocks.graph import Step, steps_needed
from ..kernels import use_backend
from .network import Network


class NodeSummary(NamedTuple):
    name: str
    block: str
    sources: tuple[str, ...]
    shape: tuple[int, ...]
    parameters: int
    macs: int
    reaches_output: bool  # False for a node that only a loss reads


@torch.no_grad()
def summarize(model: Network, height: int = 400, width: int = 600) -> list[NodeSummary]:
    """Run one image of that size. MACs are those of convolutions and matrix products, as papers count them."""
    rows: dict[str, NodeSummary] = {}
    counted: set[str] = set()  # weights that several nodes share belong to the first

    needed = steps_needed(model.steps, [model.output])

    def measured(step: Step, *inputs: torch.Tensor) -> Any:
        block = getattr(model, step.attribute)
        # A fused op would hide its matrix products.
        with use_backend("reference"), FlopCounterMode(display=False) as counter:
            output = block(*inputs)
        shape = tuple((output if len(step.outputs) == 1 else output[0]).shape[1:])
        parameters = 0 if step.attribute in counted else sum(parameter.numel() for parameter in block.parameters())
        counted.add(step.attribute)
        macs = counter.get_total_flops() // 2
        rows[step.name] = NodeSummary(step.name, step.block, step.sources, shape, parameters, macs, step in needed)
        return output

    model.run_each(next(model.parameters(), torch.empty(0)).new_full((1, 3, height, width), 0.25), measured)
    return [rows[step.name] for step in model.steps]
