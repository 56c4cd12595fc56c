"""Runs a network on its fast path, and keeps the plans for that from call to call."""

import logging
from collections.abc import Sequence
from typing import Any

import torch
from torch import Tensor, nn

from ..blocks.folding import check_same
from ..blocks.graph import Step
from ..common.torch_internals import has_global_hooks
from .heap import note_size
from .native import is_eager_cpu, is_eager_training
from .plan import Plan
from .table import is_pure, rewritten
from .training_forms import check_training_forms

MOST_IDLE_PLANS = 8


class GraphRewriter:
    """Belongs to one network. A plan for inference is kept, and is checked against the network before each use."""

    def __init__(self) -> None:
        self._left_plain: list[str] = []
        self._idle: list[Plan] = []  # a call takes its plan out, so that no two threads share one
        self._stages: dict[Any, Any] = {}

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": [], "_stages": {}}

    def verify(self, step: Step, block: nn.Module, inputs: Sequence[Tensor], outputs: Sequence[Tensor]) -> None:
        """Leave a node plain if its stand-in gives other `outputs`, as it will once the block's source is edited."""
        try:
            if is_pure(fast := rewritten(block)):
                check_same(fast(*inputs), outputs)
                check_training_forms(block, inputs, outputs)
        except Exception as error:  # an edit can break a stand-in in any way
            self._left_plain.append(step.name)
            message = "node %r runs without the fast path: its rewrite in fastpath/rewrites no longer fits %s (%s)"
            logging.getLogger(__name__).warning(message, step.name, type(block).__name__, error)

    def run(self, network: Any, photo: Tensor, kept: list[str]) -> Sequence[Tensor] | None:
        """The values that are `kept`, or None where the fast path does not apply."""
        if torch.compiler.is_compiling() or has_global_hooks():
            return None
        if torch.is_grad_enabled():
            if not (is_eager_cpu(photo) or is_eager_training(photo)):
                return None
            note_size(photo.shape)
            return Plan(network, photo, kept, self._left_plain, self._stages).run(network, photo)
        if not torch.is_autocast_enabled("cpu"):
            return self._infer(network, photo, kept, is_lowered=False)
        with torch.autocast("cpu", enabled=False):
            return self._infer(network, photo, kept, is_lowered=True)

    def _infer(self, network: Any, photo: Tensor, kept: list[str], is_lowered: bool) -> Sequence[Tensor] | None:
        """Autocast is asked for to save time, and the zoo's float32 kernels save more than its plain blocks could."""
        if not is_eager_cpu(photo):
            return None
        note_size(photo.shape)
        plan = self._take_plan(network, kept) or Plan(network, photo, kept, self._left_plain, self._stages)
        try:
            return None if is_lowered and not plan.is_built_in else plan.run(network, photo)
        finally:
            self._idle.append(plan)
            del self._idle[:-MOST_IDLE_PLANS]

    def _take_plan(self, network: Any, kept: list[str]) -> Plan | None:
        for _ in range(len(self._idle)):
            try:
                plan = self._idle.pop()
            except IndexError:  # another thread was quicker
                break
            if plan.kept != kept:
                self._idle.insert(0, plan)
            elif plan.holds_for(network):
                return plan
        return None
