"""The one protocol by which everything is scored."""

from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from pathlib import Path
from statistics import fmean
from typing import Any

import numpy as np
import torch
from einops import rearrange
from torch import Tensor, nn

from .. import metrics
from ..common.devices import choose_device
from ..common.errors import LowlightError, blamed
from ..data import Sample
from ..data.scenes import LUMA
from ..media.photo import Photo, to_8_bits
from ..media.photos import read_rgb
from ..media.reading import read_photo
from ..media.report import Report
from ..metrics.no_reference import NO_REFERENCE, no_reference_metric
from .methods import find_method, rgb

LABELS = {"psnr": "PSNR", "ssim": "SSIM", "psnr_gt_mean": "PSNR (GT-mean)", "ssim_gt_mean": "SSIM (GT-mean)"} | {
    name: name.upper() for name in NO_REFERENCE
}
_PROTOCOLS = {
    "psnr": "PSNR over all channels; SSIM with an 11x11 Gaussian window (sigma 1.5, population covariance), averaged "
    "over channels; no use of the reference's brightness.",
    "psnr_gt_mean": "Scores marked GT-mean first rescale each output to its reference's mean luma, and are not "
    "comparable with others.",
    **{name: f"{name.upper()} by pyiqa, lower is better." for name in NO_REFERENCE},
}


@dataclass(frozen=True)
class Evaluation:
    method: str
    images: dict[str, dict[str, float]]  # image name -> metric -> score

    @property
    def means(self) -> dict[str, float]:
        rows = list(self.images.values())
        return {metric: fmean(row[metric] for row in rows) for metric in rows[0]}

    @property
    def protocol(self) -> str:
        details = [_PROTOCOLS[metric] for metric in self.means if metric in _PROTOCOLS]
        return " ".join(["Mean of per-image scores on 8-bit RGB at full size.", *details])

    def plain(self) -> dict[str, Any]:
        """As JSON data."""
        images = [{"name": name, **scores} for name, scores in self.images.items()]
        return {"method": self.method, "count": len(images), **self.means, "protocol": self.protocol, "images": images}


def evaluate(
    method: str | Path | nn.Module,
    samples: Sequence[Sample],
    *,
    no_reference: Sequence[str] = (),
    gt_mean: bool = False,
    report: Report | None = None,
    device: str | torch.device | None = None,
    on_image: Callable[[], object] = lambda: None,
) -> Evaluation:
    """Score a model, a baseline's name or a folder of outputs. Any image that cannot be scored is an error."""
    if not samples:
        raise LowlightError("there are no samples to score")
    if samples[0].high is None and (gt_mean or not (no_reference or report)):
        raise LowlightError(
            f"the photos in {samples[0].low.parent} have no references, so there is no PSNR or SSIM; "
            f"ask for --metric {'|'.join(NO_REFERENCE)} or --report"
        )
    device = choose_device(device)
    label, run = find_method(method, samples, device)
    blind = {name: no_reference_metric(name, device) for name in no_reference}
    images = {}
    for sample, low, high in _read_ahead(samples):
        with blamed(sample.low):
            output = run(sample, low)
            images[sample.name] = _scores(output, high, blind, gt_mean, device)
        if report is not None:
            report.add(sample.name, rgb(low), output, high, caption=as_line(images[sample.name]))
        on_image()
    return Evaluation(label, images)


def as_text(scores: Mapping[str, float]) -> dict[str, str]:
    """{label: figure}, with the digits that papers print."""
    return {LABELS[name]: f"{score:.{4 if name.startswith('ssim') else 2}f}" for name, score in scores.items()}


def as_line(scores: Mapping[str, float]) -> str:
    return ", ".join(f"{label} {figure}" for label, figure in as_text(scores).items())


def _read_ahead(samples: Sequence[Sample]) -> Iterator[tuple[Sample, Photo, np.ndarray | None]]:
    """Decode the next pair while this one is scored."""

    def read(sample: Sample) -> tuple[Sample, Photo, np.ndarray | None]:
        return sample, read_photo(sample.low, first_only=True), read_rgb(sample.high) if sample.high else None

    with ThreadPoolExecutor(1) as pool:
        pending = pool.submit(read, samples[0])
        for following in samples[1:]:
            ready, pending = pending, pool.submit(read, following)
            yield ready.result()
        yield pending.result()


@torch.no_grad()
def _scores(
    output: np.ndarray,
    reference: np.ndarray | None,
    blind: Mapping[str, Callable[[Tensor], Tensor]],
    gt_mean: bool,
    device: torch.device,
) -> dict[str, float]:
    ours = _levels(output, device)
    scores: dict[str, Tensor] = {}
    if reference is not None:
        if output.shape != reference.shape:
            sizes = [f"{pixels.shape[1]}x{pixels.shape[0]}" for pixels in (output, reference)]
            raise LowlightError(f"its output is {sizes[0]}, but its reference is {sizes[1]}")
        theirs = _levels(reference, device)
        scores |= {"psnr": metrics.psnr(ours, theirs), "ssim": metrics.ssim(ours, theirs)}
        if gt_mean:
            scaled = (ours * (_mean_luma(theirs) / _mean_luma(ours).clamp(min=1e-8))).clamp(0, 1)
            scores |= {"psnr_gt_mean": metrics.psnr(scaled, theirs), "ssim_gt_mean": metrics.ssim(scaled, theirs)}
    scores |= {name: metric(ours) for name, metric in blind.items()}
    return {name: score.item() for name, score in scores.items()}


def _levels(pixels: np.ndarray, device: torch.device) -> Tensor:
    return rearrange(torch.tensor(to_8_bits(pixels), device=device), "h w c -> 1 c h w").contiguous() / 255


def _mean_luma(image: Tensor) -> Tensor:
    return image.mean((0, 2, 3)) @ image.new_tensor(LUMA)
