import numpy as np
import pytest
import torch
from skimage.metrics import peak_signal_noise_ratio, structural_similarity

from lowlight import LowlightError, metrics


@pytest.mark.parametrize("dtype", [torch.float32, torch.float64, torch.float16])
def test_scores_equal_scikit_images(dtype):
    torch.manual_seed(0)
    a = torch.rand(3, 3, 23, 37).to(dtype)
    b = (a * torch.rand(3, 1, 1, 1) + 0.1 * torch.rand_like(a)).to(dtype)
    pairs = list(zip(a.double().numpy(), b.double().numpy(), strict=True))
    options = {"gaussian_weights": True, "sigma": 1.5, "use_sample_covariance": False, "channel_axis": 0}
    psnr = [peak_signal_noise_ratio(*pair, data_range=1) for pair in pairs]
    ssim = [structural_similarity(*pair, data_range=1, **options) for pair in pairs]
    np.testing.assert_allclose(metrics.psnr(a, b), psnr, atol=1e-4)
    np.testing.assert_allclose(metrics.ssim(a, b), ssim, atol=1e-5)


def test_equal_images_have_a_finite_psnr():
    assert metrics.psnr(torch.ones(1, 3, 4, 4), torch.ones(1, 3, 4, 4)).item() == 100


@pytest.mark.parametrize("metric", [metrics.psnr, metrics.ssim])
@pytest.mark.parametrize("other", [torch.ones(1, 1, 16, 16), torch.ones(1, 3, 16, 16, dtype=torch.uint8)])
def test_nothing_is_broadcast_or_taken_for_another_range(metric, other):
    with pytest.raises(LowlightError, match="expected"):
        metric(torch.ones(1, 3, 16, 16), other)
