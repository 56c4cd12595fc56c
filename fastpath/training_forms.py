"""Compares a block with the forms that its stand-in takes only in training."""

from collections.abc import Sequence

import torch
from torch import Tensor, nn

from ..blocks.folding import check_same
from .native import NHWC
from .table import rewritten


def check_training_forms(block: nn.Module, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
    """Raise if one gives other `outputs`, as it will once the source of the block, or of a child, is edited.

    A stand-in says that it has such a form by `has_training_form`, or by having `merge_convs`.
    """
    if torch.is_inference_mode_enabled():  # autograd cannot be turned on, and what is built there cannot be trained
        return
    for marker in ("has_training_form", "merge_convs"):
        fast = rewritten(block)
        if marked := [module for module in fast.modules() if hasattr(type(module), marker)]:
            with torch.enable_grad():
                for module in marked if marker == "merge_convs" else ():
                    module.merge_convs()
                output = fast(*(x.contiguous(memory_format=NHWC) for x in inputs))
            check_same(output, outputs)
