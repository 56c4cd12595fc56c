"""A model with its optimiser and moving average, and one update of them."""

import math
from collections.abc import Mapping
from contextlib import nullcontext
from copy import deepcopy
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..common.errors import LowlightError
from ..common.ranks import Ranks
from ..losses import Objective
from ..models import Network
from ..models.schema import Train


def learning_rate(config: Train, step: int) -> float:
    schedule, progress = config.schedule, step / config.steps
    warm = min(1.0, (step + 1) / (schedule.warmup * config.steps)) if schedule.warmup else 1.0
    decay = 1.0 if schedule.shape == "constant" else (1 + math.cos(math.pi * progress)) / 2
    return config.optimizer.lr * warm * (schedule.final + (1 - schedule.final) * decay)


def precision(config: Train, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


class _Traced(nn.Module):
    """DDP and torch.compile wrap `forward`, and the losses may need inner nodes too."""

    def __init__(self, model: Network, nodes: tuple[str, ...]) -> None:
        super().__init__()
        self.model, self.nodes = model, nodes

    def forward(self, low: Tensor) -> tuple[Tensor, dict[str, Tensor]]:
        return self.model.trace(low, self.nodes)


class Learner:
    """`prepare` runs on the host before each step; `update` never waits for the device, so a graph can hold it."""

    def __init__(self, model: Network, objective: Objective, config: Train, device: torch.device, ranks: Ranks) -> None:
        self.config, self.device, self.dtype = config, device, precision(config, device)
        self.model = model.to(device).to(memory_format=torch.channels_last).train()  # type: ignore[call-overload]
        self.objective = objective.to(device).to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        self.weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        if not self.weights:
            raise LowlightError("this recipe has no weights to train")
        self._forward: Any = _Traced(model, objective.nodes)
        if config.compile:
            self._forward.compile(dynamic=False)
        if ranks.size > 1:
            self._forward = DistributedDataParallel(self._forward, find_unused_parameters=True)
        self._average = deepcopy(model).eval()
        pairs = zip(self._average.parameters(), model.parameters(), strict=True)
        self._averaged = [average.detach() for average, weight in pairs if weight.requires_grad]

        self._rate, self._blend = torch.zeros((), device=device), torch.zeros((), device=device)
        self.skipped_in_a_row = torch.zeros((), device=device)
        self.loss_sums = torch.zeros(1 + len(objective.terms), device=device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)
        betas = (config.optimizer.betas[0], config.optimizer.betas[1])
        self.optimizer = torch.optim.AdamW(
            self.weights,
            self._rate,
            betas,
            weight_decay=config.optimizer.weight_decay,
            fused=True,
            capturable=device.type == "cuda",
        )
        # PyTorch would warn of the uncaptured steps before a capture, though the fused kernel is the same either way.
        vars(self.optimizer)["_warned_capturable_if_run_uncaptured"] = True
        for weight in self.weights:
            moments = {name: torch.zeros_like(weight) for name in ("exp_avg", "exp_avg_sq")}
            self.optimizer.state[weight] = {"step": torch.zeros((), device=device), **moments}

    def prepare(self, step: int) -> None:
        self._rate.fill_(learning_rate(self.config, step))
        # Early on the average follows quickly, so that it soon forgets the initial weights.
        self._blend.fill_(1 - min(self.config.ema, (1 + step) / (10 + step)))

    def update(self, low: Tensor, high: Tensor | None) -> None:
        self.optimizer.zero_grad()
        parts, mixed = self.config.accumulate, self.dtype != torch.float32
        for part in range(parts):
            # Interleaved, so that every part has both real and synthetic pairs.
            inputs, references = low[part::parts], None if high is None else high[part::parts]
            holding = isinstance(self._forward, DistributedDataParallel) and part < parts - 1
            with self._forward.no_sync() if holding else nullcontext():
                with torch.autocast(self.device.type, self.dtype, enabled=mixed, cache_enabled=False):
                    output, nodes = self._forward(inputs)
                    total, terms = self.objective(output, inputs, references, nodes)
                self.scaler.scale(total / parts).backward()
            self.loss_sums += torch.stack([total.detach(), *terms.values()]) / parts
        self._step()

    @torch.no_grad()
    def _step(self) -> None:
        self.scaler.unscale_(self.optimizer)
        norm = nn.utils.clip_grad_norm_(self.weights, self.config.clip or math.inf, foreach=True)
        broken = (~norm.isfinite()).float()
        # The fused optimiser skips its update, on the device, where this is set.
        self.optimizer.found_inf = broken  # type: ignore[attr-defined]
        self.optimizer.step()
        self.scaler.update()
        self.skipped_in_a_row.add_(1).mul_(broken)
        moves = torch._foreach_sub(self.weights, self._averaged)
        torch._foreach_mul_(moves, self._blend)
        torch._foreach_add_(self._averaged, moves)

    def average(self) -> Network:
        """The moving average of the weights: the model that is validated and saved."""
        for average, buffer in zip(self._average.buffers(), self.model.buffers(), strict=True):
            average.copy_(buffer)
        return self._average

    def state(self) -> dict[str, Tensor]:
        """Every tensor that an exact resume needs. They are the live ones, not copies."""
        tensors = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        for index, weight in enumerate(self.weights):
            tensors[f"average.{index}"] = self._averaged[index]
            tensors |= {f"adam.{index}.{name}": tensor for name, tensor in self.optimizer.state[weight].items()}
        return tensors | {"skipped_in_a_row": self.skipped_in_a_row}

    def restore(self, tensors: Mapping[str, Tensor], scaler: dict[str, Any]) -> None:
        # The average shares the model's frozen weights, which the state holds only once.
        self._average.load_state_dict({name: tensors[f"model.{name}"] for name in self.model.state_dict()})
        for name, tensor in self.state().items():
            tensor.copy_(tensors[name])
        if scaler:
            self.scaler.load_state_dict(scaler)
