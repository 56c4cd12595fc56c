"""Optimisers by name, from `torch.optim` or a plugin, with parameter groups."""

from collections.abc import Callable, Collection, Mapping
from fnmatch import fnmatchcase
from inspect import signature
from typing import Any, TypeVar

import torch
from torch import Tensor, nn, optim

from ..common.errors import LowlightError, blamed, unknown
from ..common.registry import Registry
from ..common.torch_internals import foreach_div_, silence_capturable_warning
from ..models.schema.train import Optimizer
from .options import given_options, refused_options
from .soap import SOAP

OPTIMIZERS = Registry[Callable[..., optim.Optimizer]]("optimizer")
# These update in one kernel, which is told on the device whether to skip a step.
_FUSED = (optim.AdamW, optim.Adam, optim.SGD)
# These take their rate as a tensor and can be captured in a CUDA graph.
_CAPTURABLE = (optim.Adadelta, optim.Adamax, optim.NAdam, optim.RAdam, optim.RMSprop, SOAP)
_EAGER = (optim.Adafactor, optim.Adagrad, optim.ASGD, optim.Rprop)
OPTIMIZERS.update({kind.__name__.lower(): kind for kind in (*_FUSED, *_CAPTURABLE, *_EAGER)})
# How this process runs the optimiser. A saved state must not change that.
_NOT_SAVED = ("params", "lr", "fused", "foreach", "capturable")
OptimizerType = TypeVar("OptimizerType", bound=Callable[..., optim.Optimizer])


def register_optimizer(name: str) -> Callable[[OptimizerType], OptimizerType]:
    """Make a `torch.optim.Optimizer` available to recipes as `train.optimizer.name`."""
    return OPTIMIZERS.register(name)


def find_optimizer(name: str) -> Callable[..., optim.Optimizer]:
    return OPTIMIZERS.find(name.lower() if name not in OPTIMIZERS and name.lower() in OPTIMIZERS else name)


class GuardedOptimizer:
    """An optimiser that leaves the weights as they are when their gradients are not finite.

    If it is `capturable`, it does so without asking the device, and its learning rates are tensors there.
    """

    def __init__(self, config: Optimizer, parameters: Mapping[str, Tensor], device: torch.device) -> None:
        self.weights = [weight for weight in parameters.values() if weight.requires_grad]
        with blamed("train.optimizer"):
            kind = find_optimizer(config.name)
            accepted = dict(list(signature(kind).parameters.items())[1:])
            defaults: dict[str, Any] = {"lr": config.lr, "weight_decay": config.weight_decay}
            if config.weight_decay and "weight_decay" not in accepted:
                raise LowlightError(f"{config.name} has no weight_decay; set it to 0")
            # A plugin's optimiser keeps its own betas unless the recipe has chosen others than Adam's.
            if config.betas != Optimizer().betas:
                defaults["betas"] = tuple(config.betas)
            options = given_options(config, accepted, defaults)
            # Fused SGD must be given its momentum as zeros, and with dampening that would change the first step.
            self._fused = kind in _FUSED and not options.get("dampening")
            self.capturable = self._fused or kind in _CAPTURABLE
            if self._fused:
                options["fused"] = True
            if self.capturable and "capturable" in accepted:
                options["capturable"] = device.type == "cuda"
            groups, self._scales = _groups(config, parameters, accepted)
            for group, scale in zip(groups, self._scales, strict=True):
                rate = config.lr * scale
                group["lr"] = torch.tensor(rate, device=device) if self.capturable else rate
            with refused_options():
                for group in groups:  # PyTorch checks only the options that all groups share
                    if own := {key: value for key, value in group.items() if key not in ("params", "lr")}:
                        kind([{"params": group["params"]}], **options | own)
                self.optimizer = kind(groups, **options)
        silence_capturable_warning(self.optimizer)
        if self._fused and kind is optim.SGD:
            # Left to itself, it would keep uninitialised memory as momentum if its first step were skipped.
            for weight in (w for group in self.optimizer.param_groups if group["momentum"] for w in group["params"]):
                self.optimizer.state[weight]["momentum_buffer"] = torch.zeros_like(weight)

    def prepare(self, step: int, rate: float) -> None:
        """The host's part of a step."""
        if isinstance(self.optimizer, SOAP):
            self.optimizer.update_bases(step)
        for group, scale in zip(self.optimizer.param_groups, self._scales, strict=True):
            if self.capturable:
                group["lr"].fill_(rate * scale)
            else:
                group["lr"] = rate * scale

    def step(self, clip: float | None) -> Tensor:
        """Update, with the gradients' norm cut to `clip`. Returns 1 if they are not finite, and otherwise 0."""
        gradients = [weight.grad for weight in self.weights if weight.grad is not None]
        norm = nn.utils.get_total_norm(gradients, foreach=True).float()
        broken = (norm * 0).nan_to_num(1.0)  # infinity times zero is NaN too
        divisor = None if clip is None else (norm / clip).clamp(min=1)
        if self._fused:  # its kernel divides the gradients as it reads them
            vars(self.optimizer).update(found_inf=broken, grad_scale=divisor)
        elif divisor is not None:
            foreach_div_(gradients, divisor)
        if self.capturable and not self._fused:
            # These cannot skip a step, so they take one of length zero.
            for group in self.optimizer.param_groups:
                group["lr"].mul_(1 - broken)
            skipped = broken.bool()
            for gradient in gradients:
                gradient.masked_fill_(skipped, 0)
        if self.capturable or not broken.item():
            self.optimizer.step()
        return broken

    def state(self) -> tuple[dict[str, Tensor], dict[str, Any]]:
        """Its tensors, and the rest as JSON data. A weight's entries are named `index.name`."""
        entries = {
            f"{index}.{name}": value
            for index, weight in enumerate(self.weights)
            for name, value in self.optimizer.state.get(weight, {}).items()
        }
        # Some optimisers keep their counts and estimates in the groups.
        for index, group in enumerate(self.optimizer.param_groups):
            entries |= {f"group{index}.{name}": value for name, value in group.items() if name not in _NOT_SAVED}
        tensors = {name: value for name, value in entries.items() if isinstance(value, Tensor)}
        return tensors, {name: value for name, value in entries.items() if name not in tensors}

    def restore(self, entries: Mapping[str, Any]) -> None:
        """Takes both parts of `state`."""
        for key, value in entries.items():
            owner, _, name = key.partition(".")
            if owner.startswith("group"):
                value = value.to(self.weights[0].device) if isinstance(value, Tensor) else value
                self.optimizer.param_groups[int(owner.removeprefix("group"))][name] = value
                continue
            weight = self.weights[int(owner)]
            if isinstance(value, Tensor) and (self.capturable or name != "step"):
                # Fused kernels need a moment to be laid out in memory as its weight is.
                same_shape = value.shape == weight.shape
                value = (
                    torch.empty_like(weight, dtype=value.dtype).copy_(value) if same_shape else value.to(weight.device)
                )
            self.optimizer.state[weight][name] = value


def _groups(
    config: Optimizer, parameters: Mapping[str, Tensor], accepted: Mapping[str, Any]
) -> tuple[list[dict[str, Any]], list[float]]:
    """PyTorch's parameter groups, and each one's multiple of the rate. The first group that matches a name has it."""
    free = {name: weight for name, weight in parameters.items() if weight.requires_grad}
    optional = {name: parameter.replace(default=None) for name, parameter in accepted.items() if name != "lr"}
    groups, scales = [], []
    for number, group in enumerate(config.groups, 1):
        with blamed(f"group {number}"):
            options = given_options(group, optional, {})
            patterns = [group.match] if isinstance(group.match, str) else group.match
            names = [name for pattern in patterns for name in _matching(pattern, parameters)]
        if weights := [free.pop(name) for name in names if name in free]:
            groups.append({"params": weights} | options)
            scales.append(group.lr_scale)
    if free:
        groups.append({"params": list(free.values())})
        scales.append(1.0)
    return groups, scales


def _matching(pattern: str, names: Collection[str]) -> list[str]:
    """A node's name matches all its parameters."""
    if found := [name for name in names if fnmatchcase(name, pattern) or fnmatchcase(name, f"{pattern}.*")]:
        return found
    raise LowlightError(unknown("parameter", pattern, names))
