"""Each node's shape, parameters and multiply-accumulates."""

from typing import Any, NamedTuple

import torch
from torch.utils.flop_counter import FlopCounterMode

from .network import Network


class NodeSummary(NamedTuple):
    name: str
    block: str
    sources: tuple[str, ...]
    shape: tuple[int, ...]
    parameters: int
    macs: int


@torch.no_grad()
def summarize(model: Network, height: int = 400, width: int = 600) -> list[NodeSummary]:
    """Run one image of that size. MACs are those of convolutions and matrix products, as papers count them."""
    rows: list[NodeSummary] = []
    counter = FlopCounterMode(display=False)

    def note(block: torch.nn.Module, inputs: Any, output: torch.Tensor) -> None:
        step = model.steps[len(rows)]
        parameters = sum(parameter.numel() for parameter in block.parameters())
        macs = counter.get_total_flops() // 2 - sum(row.macs for row in rows)
        rows.append(NodeSummary(step.name, step.block, step.sources, tuple(output.shape[1:]), parameters, macs))

    hooks = [model.node(step.name).register_forward_hook(note) for step in model.steps]
    try:
        with counter:
            model(next(model.parameters(), torch.empty(0)).new_full((1, 3, height, width), 0.25))
    finally:
        for hook in hooks:
            hook.remove()
    return rows
