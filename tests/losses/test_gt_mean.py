import pytest
import torch

from lowlight import metrics
from lowlight.common.errors import LowlightError
from lowlight.losses import Objective

OUTPUT, HIGH = torch.rand(2, 2, 3, 16, 32, dtype=torch.float64, generator=torch.Generator().manual_seed(0))


def value(output, high=HIGH, **of):
    return Objective({"gt_mean": {"of": of}})(output, high, high)[0]


def test_it_is_the_weighted_losses_of_the_rescaled_images():
    dim = OUTPUT * torch.tensor([0.5, 0.8]).view(2, 1, 1, 1)
    scaled = torch.stack([x * (y.mean() + 1 / 255) / (x.mean() + 1 / 255) for x, y in zip(dim, HIGH, strict=True)])
    expected = 2 * (scaled - HIGH).abs().mean() + 0.5 * (1 - metrics.ssim(scaled, HIGH).mean())
    assert value(dim, l1=2, ssim=0.5).item() == pytest.approx(expected.item())


def test_a_wrong_exposure_costs_far_less_than_a_wrong_colour():
    tinted = HIGH * torch.tensor([1.2, 1, 0.8]).view(3, 1, 1)
    assert value(0.6 * HIGH, l1=1) < 0.005 < 0.05 < value(tinted, l1=1)


@pytest.mark.parametrize("level", [-0.1, 0.0, 1.0])
def test_flat_frames_have_finite_gradients(level):
    output = torch.full((1, 3, 16, 16), level, requires_grad=True)
    value(output, torch.zeros_like(output), l1=1, ssim=1, saturation=1).backward()
    assert output.grad.isfinite().all()


@pytest.mark.parametrize(
    ("name", "message"), [("ssmi", "did you mean 'ssim'"), ("exposure", "does not compare"), ("distillation", "`of`")]
)
def test_refuses_what_it_cannot_wrap(name, message):
    with pytest.raises(LowlightError, match=message):
        Objective({"gt_mean": {"of": {name: 1}}})
