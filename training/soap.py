"""The SOAP optimiser, batched for networks of many small convolutions."""

import math
from collections import defaultdict
from collections.abc import Iterable, Sequence
from typing import Any

import torch
from torch import Tensor, optim
from torch.optim.optimizer import ParamsT

from ..common.torch_internals import foreach_add_, foreach_mul_

# An eigendecomposition takes cubic time, so a longer axis is not rotated.
LONGEST_AXIS = 1024


class SOAP(optim.Optimizer):
    """AdamW in the eigenbasis of Shampoo's preconditioner (Vyas et al., ICLR 2025).

    A convolution's weight has three axes: output channels, input channels and kernel positions. Each axis has a
    basis. A bias has none, and is updated as AdamW would update it.

    Call `update_bases` before each step. It waits for the device, so it is apart from `step`, which a CUDA graph can
    then hold.
    """

    def __init__(
        self,
        params: ParamsT,
        lr: float = 1e-3,
        betas: tuple[float, float] = (0.95, 0.99),
        eps: float = 1e-8,
        weight_decay: float = 0.0,
        precondition_frequency: int = 40,
    ) -> None:
        if len(betas) != 2 or not all(0 <= beta < 1 for beta in betas):
            raise ValueError(f"betas must be two numbers from 0 to below 1, not {betas}")
        if not (eps > 0 and weight_decay >= 0):
            raise ValueError("eps must be positive, and weight_decay must not be negative")
        if not isinstance(precondition_frequency, int) or precondition_frequency < 1:
            raise ValueError(f"precondition_frequency must be a number of steps, not {precondition_frequency}")
        defaults = {"lr": lr, "betas": betas, "eps": eps, "weight_decay": weight_decay}
        super().__init__(params, defaults | {"precondition_frequency": precondition_frequency})

    @torch.no_grad()
    def update_bases(self, steps_taken: int) -> None:
        """Finds the bases anew every `precondition_frequency` steps, and at each power of two before that."""
        for group in self.param_groups:
            frequency = group["precondition_frequency"]
            if steps_taken % frequency == 0 or (steps_taken < frequency and steps_taken.bit_count() == 1):
                for weight in group["params"]:
                    if state := self.state.get(weight):
                        _change_bases(state)

    @torch.no_grad()
    def step(self) -> None:  # type: ignore[override]
        for group in self.param_groups:
            for weights in _by_shape(group["params"]):
                if any(weight.grad is not None for weight in weights):
                    self._update(weights, group)

    def _update(self, weights: list[Tensor], group: dict[str, Any]) -> None:
        """Weights of one shape are stacked, and the first holds the state of them all."""
        state, (beta1, beta2) = self.state[weights[0]], group["betas"]
        gradient = torch.stack([torch.zeros_like(weight) if weight.grad is None else weight.grad for weight in weights])
        gradient = gradient.reshape(len(weights), *_axes(weights[0]))
        if not state:
            state.update(_initial_state(gradient))
        step, bases = state["step"].add_(1), _per_axis(state, "basis")
        for axis, covariance in enumerate(_per_axis(state, "covariance"), 1):
            if covariance is not None:
                rows = gradient.movedim(axis, 1).flatten(2)
                covariance.baddbmm_(rows, rows.mT, beta=beta2, alpha=1 - beta2)

        rotated = _rotate(gradient, bases)
        mean = state["exp_avg"].lerp_(rotated, 1 - beta1) / (1 - beta1**step)
        square = state["exp_avg_sq"].lerp_(rotated.square(), 1 - beta2) / (1 - beta2**step)
        # Just after a change of basis, a direction's second moment may be too small for its mean.
        change = mean.div_(square.sqrt_().add_(group["eps"])).clamp_(-1, 1)
        change = _rotate(change, [None if basis is None else basis.mT for basis in bases]) * group["lr"]
        changes = change.view(len(weights), *weights[0].shape)
        if weights[0].ndim == 4 and not weights[0].is_contiguous():
            # With other strides than the weights', `foreach` would launch a kernel for each.
            changes = changes.flatten(0, 1).contiguous(memory_format=torch.channels_last).view_as(changes)
        used = [index for index, weight in enumerate(weights) if weight.grad is not None]
        updated = [weights[index] for index in used]
        if group["weight_decay"]:
            foreach_mul_(updated, 1 - group["lr"] * group["weight_decay"])
        foreach_add_(updated, [changes[index] for index in used], alpha=-1)


def _by_shape(weights: Iterable[Tensor]) -> Iterable[list[Tensor]]:
    stacks = defaultdict(list)
    for weight in weights:
        stacks[weight.shape, weight.dtype].append(weight)
    return stacks.values()


def _axes(weight: Tensor) -> list[int]:
    """The lengths of a weight's axes, with the kernel's joined and those of length 1 left out."""
    return [length for length in (*weight.shape[:2], math.prod(weight.shape[2:])) if length != 1] or [1]


def _initial_state(stack: Tensor) -> dict[str, Tensor]:
    state = {"step": stack.new_zeros(()), "exp_avg": torch.zeros_like(stack), "exp_avg_sq": torch.zeros_like(stack)}
    for axis, length in enumerate(stack.shape[1:], 1):
        if stack.ndim > 2 and length <= LONGEST_AXIS:
            state[f"covariance{axis}"] = stack.new_zeros(len(stack), length, length)
            state[f"basis{axis}"] = torch.diag_embed(stack.new_ones(len(stack), length))
    return state


def _per_axis(state: dict[str, Tensor], name: str) -> list[Tensor | None]:
    return [state.get(f"{name}{axis}") for axis in range(1, state["exp_avg"].ndim)]


def _change_bases(state: dict[str, Tensor]) -> None:
    """In place, since a CUDA graph reads these tensors."""
    overlaps: list[Tensor | None] = []
    for basis, covariance in zip(_per_axis(state, "basis"), _per_axis(state, "covariance"), strict=True):
        if basis is None or covariance is None:
            overlaps.append(None)
            continue
        # float32 can fail to converge on the nearly singular matrices of unused channels.
        found = torch.linalg.eigh(covariance.double()).eigenvectors.to(basis)
        overlaps.append(basis.mT @ found)
        basis.copy_(found)
    # A new direction takes its moments from the old directions that it is made of.
    state["exp_avg"].copy_(_rotate(state["exp_avg"], overlaps))
    state["exp_avg_sq"].copy_(_rotate(state["exp_avg_sq"], [None if x is None else x.square() for x in overlaps]))


def _rotate(stack: Tensor, bases: Sequence[Tensor | None]) -> Tensor:
    """Multiplies each axis after the first by its basis. Each pass moves one axis to the end, so they end in order."""
    shape = stack.shape
    for length, basis in zip(shape[1:], bases, strict=True):
        stack = stack.reshape(shape[0], length, -1).mT
        stack = stack if basis is None else stack @ basis
    return stack.reshape(shape)
