"""`train.compile`: the model and its losses as one graph of `torch.compile`."""

from collections.abc import Callable
from typing import Any

import torch
from torch import nn

from ..common.torch_internals import fix_inductor_padding, training_compiler_settings

# Each stage and each patch size is compiled anew. PyTorch's own limit is 8.
MAX_GRAPHS = 1024
_TRACEABLE = (__name__.partition(".")[0] + ".", "torch.nn.")


def compile_forward(module: nn.Module) -> Callable[..., Any]:
    """It must be one graph, unless a user's module, block or loss is in it: those may need graph breaks."""
    is_ours = all(type(part).__module__.startswith(_TRACEABLE) for part in module.modules())
    fix_inductor_padding()
    # Inductor's own CUDA graphs are off by default, and must be: the trainer's graph holds its kernels.
    compiled = torch.compile(module.forward, fullgraph=is_ours, dynamic=False)

    def forward(*arguments: Any) -> Any:
        with training_compiler_settings(MAX_GRAPHS):
            return compiled(*arguments)

    return forward
