"""Each loss against its formula, written out another way."""

import itertools

import numpy as np
import pytest
import torch
from einops import reduce
from scipy import ndimage

from lowlight import metrics
from lowlight.losses import Objective

OUTPUT, LOW, HIGH = torch.rand(3, 2, 3, 16, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def value(name, **options):
    return Objective({name: options})(OUTPUT, LOW, HIGH)[0].item()


def blocks(image, side):
    return reduce(image, "n c (h a) (w b) -> n h w", "mean", a=side, b=side).numpy()


def test_pixel_losses():
    error = (OUTPUT - HIGH).numpy()
    assert value("l1") == pytest.approx(abs(error).mean())
    assert value("mse") == pytest.approx(error.var() + error.mean() ** 2)
    assert value("charbonnier", eps=0.1) == pytest.approx(np.hypot(error, 0.1).mean())


def test_psnr_and_ssim_follow_the_scores():
    assert value("psnr") == pytest.approx(-metrics.psnr(OUTPUT, HIGH).mean().item())
    assert value("ssim") == pytest.approx(1 - metrics.ssim(OUTPUT, HIGH).mean().item())


@pytest.mark.parametrize(("against", "target"), [("reference", HIGH), ("input", LOW)])
def test_spatial(against, target):
    s, t = blocks(target, 4), blocks(OUTPUT, 4)
    cells = list(np.ndindex(s.shape[1:]))
    neighbours = [(p, q) for p in cells for q in cells if abs(p[0] - q[0]) + abs(p[1] - q[1]) == 1]
    total = sum((abs(s[:, *p] - s[:, *q]) - abs(t[:, *p] - t[:, *q])) ** 2 for p, q in neighbours)
    assert value("spatial", against=against) == pytest.approx(total.mean() / len(cells))


def test_colour():
    means = OUTPUT.mean((2, 3)).T
    assert value("colour") == pytest.approx(sum((a - b) ** 2 for a, b in itertools.combinations(means, 2)).mean())


def test_gradient_structure():
    def magnitudes(image):
        return np.array([np.hypot(*(ndimage.sobel(plane, axis, mode="nearest") for axis in (0, 1))) for plane in image])

    pairs = [(magnitudes(o), magnitudes(y)) for o, y in zip(OUTPUT.numpy(), HIGH.numpy(), strict=True)]
    similarity = [(2 * (o * y).mean() + 0.5) / ((o**2).mean() + (y**2).mean() + 0.5) for o, y in pairs]
    assert value("gradient_structure", stability=0.5) == pytest.approx(1 - np.mean(similarity))


def test_exposure():
    assert value("exposure") == pytest.approx(((blocks(OUTPUT, 16) - 0.6) ** 2).mean())


def test_smoothness_reads_its_node():
    ramp = (0.1 * torch.arange(32.0)).expand(2, 24, 16, 32)
    objective = Objective({"smoothness": {"node": "maps"}})
    assert objective.nodes == ("maps",)
    assert objective(OUTPUT, LOW, None, {"maps": ramp})[0].item() == pytest.approx(2 * 24 * 0.1**2)


def test_brightness():
    assert value("brightness", patch=8) == pytest.approx(((blocks(OUTPUT, 8) - blocks(HIGH, 8)) ** 2).mean())
    colours = reduce(OUTPUT - HIGH, "n c (h 8) (w 8) -> n c h w", "mean")
    assert value("brightness", patch=8, per_channel=True) == pytest.approx(colours.square().mean().item())
