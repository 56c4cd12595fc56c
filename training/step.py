"""One training step: the loss and its gradients, the optimiser's update, and the moving average."""

from collections.abc import Mapping
from contextlib import AbstractContextManager, nullcontext
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn.parallel import DistributedDataParallel

from ..blocks.folding import copy_of
from ..blocks.statistics import statistics_from
from ..common.errors import LowlightError
from ..common.ranks import Ranks
from ..common.torch_internals import foreach_add_, foreach_mul_, foreach_sub
from ..losses import Objective
from ..models import Network
from ..models.schema import Train
from .all_reduce import GradientAverager
from .compiling import compile_forward
from .optimizers import GuardedOptimizer
from .plain_model import Model, node_name
from .schedules import LearningRate
from .whole_overview import WholeOverview, check_overviews, crops_and_photos


def precision(config: Train, device: torch.device) -> torch.dtype:
    if config.precision != "auto":
        return getattr(torch, config.precision)
    if device.type != "cuda":
        return torch.float32
    return torch.bfloat16 if torch.cuda.is_bf16_supported(including_emulation=False) else torch.float16


class _ModelWithLoss(nn.Module):
    """DDP averages the gradients of what it wraps, and losses can have parameters too."""

    def __init__(self, model: Model, objective: Objective, config: Train) -> None:
        super().__init__()
        self.model, self.objective, self.whole_overview = model, objective, config.augment.whole_overview
        if self.whole_overview:
            check_overviews(model)
        if config.compile:
            vars(self)["forward"] = compile_forward(self)

    def forward(self, low: Tensor, high: Tensor | None) -> tuple[Tensor, dict[str, Tensor]]:
        statistics: AbstractContextManager[Any] = nullcontext()
        if self.whole_overview:
            (low, photos), high = crops_and_photos(low), None if high is None else crops_and_photos(high)[0]
            statistics = statistics_from(WholeOverview(photos))
        with statistics:
            output, nodes = self.model.trace(low, self.objective.nodes)
        return self.objective(output, low, high, nodes, self.model)


class TrainStep:
    """`prepare` runs on the host before each step. The rest never waits for the device, so a CUDA graph can hold it."""

    def __init__(self, model: Model, objective: Objective, config: Train, device: torch.device, ranks: Ranks) -> None:
        self.config, self.device, self.dtype = config, device, precision(config, device)
        # A module of the user's may rely on `view`, which channels_last would break.
        self.memory_format = torch.channels_last if isinstance(model, Network) else torch.contiguous_format
        self.model, self.objective = model.to(device).train(), objective.to(device).train()
        if isinstance(model, Network):
            model.to(memory_format=torch.channels_last)  # type: ignore[call-overload]
        _freeze(model, config.freeze)
        self._model_weights: list[Tensor] = [weight for weight in model.parameters() if weight.requires_grad]
        if not self._model_weights:
            raise LowlightError("this model has no weights to train")
        self.learning_rate = LearningRate(config)
        self._guarded = GuardedOptimizer(config.optimizer, _named_parameters(model, objective), device)
        self.weights, self.optimizer = self._guarded.weights, self._guarded.optimizer
        # A module of the user's may talk to other ranks by itself, as SyncBatchNorm does.
        self.capturable = self._guarded.capturable and (ranks.size == 1 or isinstance(model, Network))

        self._forward: Any = _ModelWithLoss(model, objective, config)
        # If there is one, it must be called between `backward` and `optimize`, outside any CUDA graph.
        self.average_gradients: GradientAverager | None = None
        if ranks.size > 1 and config.graph and self.capturable:
            self.average_gradients = GradientAverager(list(self._forward.parameters()), self.buffers(), ranks)
        elif ranks.size > 1:
            self._forward = DistributedDataParallel(self._forward, find_unused_parameters=True)
        self._average = copy_of(model).eval()
        pairs = zip(self._average.parameters(), model.parameters(), strict=True)
        self._averaged = [average.detach() for average, weight in pairs if weight.requires_grad]
        self._blend, self.skipped_in_a_row = torch.zeros((), device=device), torch.zeros((), device=device)
        self._share_of_part = torch.full((), 1 / config.accumulate, device=device)
        self.loss_sums = torch.zeros(1 + len(objective.terms), device=device)
        self.scaler = torch.amp.GradScaler(device.type, enabled=self.dtype == torch.float16)

    def prepare(self, step: int) -> None:
        """`step` counts from the start of the stage."""
        self._guarded.prepare(step, self.learning_rate(step))
        # Early on the average follows quickly, so that it soon forgets the initial weights.
        self._blend.fill_(1 - min(self.config.ema, (1 + step) / (10 + step)))

    def update(self, low: Tensor, high: Tensor | None) -> None:
        self.backward(low, high)
        if self.average_gradients:
            self.average_gradients()
        self.optimize()

    def backward(self, low: Tensor, high: Tensor | None) -> None:
        """Leaves the gradients. Of all that is saved, it changes only `buffers`."""
        self.optimizer.zero_grad()
        parts, mixed = self.config.accumulate, self.dtype != torch.float32
        for part in range(parts):
            # Interleaved, so that every part has both real and synthetic pairs.
            inputs, references = (self._part(images, part) for images in (low, high))
            holding = isinstance(self._forward, DistributedDataParallel) and part < parts - 1
            with self._forward.no_sync() if holding else nullcontext():
                with torch.autocast(self.device.type, self.dtype, enabled=mixed, cache_enabled=False):
                    total, terms = self._forward(inputs, references)
                self.scaler.scale(total).backward(self._share_of_part)
            self.loss_sums.add_(torch.stack([total.detach(), *terms.values()]), alpha=1 / parts)

    def _part(self, images: Tensor | None, part: int) -> Tensor | None:
        if images is None:
            return None
        images = images[part :: self.config.accumulate]
        return images if self.memory_format == torch.channels_last else images.contiguous()

    @torch.no_grad()
    def optimize(self) -> None:
        self.scaler.unscale_(self.optimizer)
        broken = self._guarded.step(self.config.clip)
        self.scaler.update()
        torch.addcmul(broken, broken, self.skipped_in_a_row, out=self.skipped_in_a_row)  # one more, or else 0
        moves = foreach_sub(self._model_weights, self._averaged)
        foreach_mul_(moves, self._blend)
        foreach_add_(self._averaged, moves)

    def buffers(self) -> list[Tensor]:
        return [*self.model.buffers(), *self.objective.buffers()]

    def average(self) -> Model:
        """The moving average of the weights: the model that is validated and saved."""
        for average, buffer in zip(self._average.buffers(), self.model.buffers(), strict=True):
            average.copy_(buffer)
        return self._average

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """All that an exact resume needs: the live tensors, not copies, and JSON data."""
        moments, others = self._guarded.state()
        tensors = self._own_tensors() | {f"optimizer.{name}": tensor for name, tensor in moments.items()}
        return tensors, {"scaler": self.scaler.state_dict(), "optimizer": others}

    def restore(self, tensors: Mapping[str, Tensor], header: Mapping[str, Any]) -> None:
        # The average shares the model's frozen weights, which the state holds only once.
        self._average.load_state_dict({name: tensors[f"model.{name}"] for name in self.model.state_dict()})
        for name, tensor in self._own_tensors().items():
            if name in tensors or not name.startswith("losses."):  # the first release saved nothing of the losses
                tensor.copy_(tensors[name])
        # That release had one optimiser, and named its tensors after it.
        moments = {key.partition(".")[2]: t for key, t in tensors.items() if key.startswith(("optimizer.", "adam."))}
        self._guarded.restore(moments | header.get("optimizer", {}))
        if header["scaler"]:
            self.scaler.load_state_dict(header["scaler"])

    def _own_tensors(self) -> dict[str, Tensor]:
        tensors = {f"model.{name}": tensor for name, tensor in self.model.state_dict().items()}
        tensors |= {f"average.{index}": average for index, average in enumerate(self._averaged)}
        tensors |= {f"losses.{name}": tensor for name, tensor in self.objective.learnt_state().items()}
        return tensors | {"skipped_in_a_row": self.skipped_in_a_row}


def _freeze(model: Model, nodes: list[str]) -> None:
    """A frozen normalisation also keeps its running statistics, whether `nodes` or the user has frozen it."""
    frozen = [module for block in model.upstream(nodes) for module in block.requires_grad_(False).modules()]
    for module in model.modules():
        own = list(module.parameters())
        is_frozen = module in frozen or (own and not any(weight.requires_grad for weight in own))
        if is_frozen and getattr(module, "track_running_stats", False):
            module.eval()


def _named_parameters(model: Model, objective: Objective) -> dict[str, Tensor]:
    """By the names that parameter groups match: `stem.weight` for a node's, `losses.TERM.scale` for a loss's."""
    named: dict[str, Tensor] = {}
    if isinstance(model, Network):
        for name, weight in model.named_parameters():
            attribute, dot, rest = name.partition(".")
            named[node_name(attribute) + dot + rest] = weight
    else:
        named.update(model.module.named_parameters())
    return named | {f"losses.{name}": weight for name, weight in objective.learnt_parameters().items()}
