"""What a model costs to run: parameters, multiply-accumulates and time, all at one size."""

import time
from collections.abc import Sequence
from statistics import fmean
from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor, nn
from torch.nn import functional as F
from torch.utils.flop_counter import FlopCounterMode

from ..data import Sample, read_image
from ..data.tensors import as_batch
from ..kernels import use_backend
from ..models import Network
from ..models.summary import summarize

SIZE = (400, 600)
TIMED_PICTURES = 4
TIMED_REPEATS = 3


class Cost(NamedTuple):
    parameters: int
    macs: int
    milliseconds: float

    def as_text(self) -> list[str]:
        return [str(self.parameters), f"{self.macs / 1e9:.3f}", f"{self.milliseconds:.2f}"]


COST_TITLES = ("Parameters", "GMACs", "Time (ms)")


def resized_input(sample: Sample, device: torch.device) -> Tensor:
    return F.interpolate(as_batch(read_image(sample.low)).to(device), SIZE, mode="area").contiguous()


def pictures_to_time(samples: Sequence[Sample], device: torch.device) -> list[Tensor]:
    """Real pictures, because an adaptive model's time depends on them."""
    return [resized_input(sample, device) for sample in evenly_spaced(samples, TIMED_PICTURES)]


def evenly_spaced(samples: Sequence[Sample], count: int) -> list[Sample]:
    """The middle one of each of `count` equal parts, or all if there are no more than that."""
    count = min(count, len(samples))
    return [samples[int(position)] for position in (np.arange(count) + 0.5) * len(samples) / max(count, 1)]


@torch.no_grad()
def measure_cost(model: nn.Module, pictures: Sequence[Tensor]) -> Cost:
    """`model` is folded, and on the pictures' device."""
    device = pictures[0].device

    def seconds(picture: Tensor) -> float:
        start = time.perf_counter()
        model(picture)
        if device.type == "cuda":
            torch.cuda.synchronize(device)
        return time.perf_counter() - start

    if isinstance(model, Network):
        nodes = [node for node in summarize(model, *SIZE) if node.reaches_output]
        parameters, macs = sum(node.parameters for node in nodes), sum(node.macs for node in nodes)
    else:
        with use_backend("reference"), FlopCounterMode(display=False) as counter:
            model(pictures[0])
        parameters, macs = sum(weight.numel() for weight in model.parameters()), counter.get_total_flops() // 2
    milliseconds = 1000 * fmean(min(seconds(picture) for _ in range(TIMED_REPEATS)) for picture in pictures)
    return Cost(parameters, macs, milliseconds)


def cost_caption(device: torch.device) -> str:
    threads = torch.get_num_threads()
    hardware = torch.cuda.get_device_name(device) if device.type == "cuda" else f"{device.type} (threads: {threads})"
    return f"Parameters, MACs and time are the folded model's at {SIZE[1]}x{SIZE[0]}, in float32 on {hardware}."
