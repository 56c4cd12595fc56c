"""Runs a network on its fast path, and keeps the plans for that from call to call."""

import logging
from collections.abc import Iterator, Sequence
from contextlib import contextmanager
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
    """Belongs to one network. On a CPU a plan is kept, and is checked against the network before each use."""

    def __init__(self) -> None:
        self._left_plain: list[str] = []
        self._idle: list[Plan] = []  # a call takes its plan out, so that no two threads share one

    def __getstate__(self) -> dict[str, Any]:
        return {**vars(self), "_idle": []}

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
        if is_eager_cpu(photo):
            with self._plan_for(network, photo, kept) as plan:
                return plan.run(network, photo)
        if is_eager_training(photo):  # on a GPU or under autocast, where a call may change its stand-ins
            note_size(photo.shape)
            return Plan(network, kept, self._left_plain, for_many_calls=False).run(network, photo)
        if torch.is_grad_enabled() or not torch.is_autocast_enabled("cpu"):
            return None
        # Autocast is asked for to save time, and the zoo's float32 kernels save more than its plain blocks could.
        with torch.autocast("cpu", enabled=False):
            if not is_eager_cpu(photo):
                return None
            with self._plan_for(network, photo, kept) as plan:
                return plan.run(network, photo) if plan.is_built_in else None

    @contextmanager
    def _plan_for(self, network: Any, photo: Tensor, kept: list[str]) -> Iterator[Plan]:
        note_size(photo.shape)
        plan = self._take_plan(network, kept) or Plan(network, kept, self._left_plain, for_many_calls=True)
        try:
            yield plan
        finally:  # a pass that only gathers statistics ends in an exception
            self._idle.append(plan)
            del self._idle[:-MOST_IDLE_PLANS]

    def _take_plan(self, network: Any, kept: list[str]) -> Plan | None:
        for _ in range(len(self._idle)):
            try:
                plan = self._idle.pop()
            except IndexError:  # another thread was quicker
                break
            if (plan.kept, plan.is_training) != (kept, torch.is_grad_enabled()):
                self._idle.insert(0, plan)
            elif plan.holds_for(network):
                return plan
        return None
