"""The blocks of lumen's local exposure, each against what it stands for."""

import numpy as np
import pytest
import torch
from skimage import data
from torch.nn.functional import interpolate, pad

from lowlight.blocks.contrast_residual import ContrastResidual
from lowlight.blocks.guided_filter import GuidedFit, GuidedUpsample
from lowlight.blocks.local_tone import LocalTone
from lowlight.blocks.log_brightness import LogBrightness
from lowlight.blocks.scene_view import SceneView
from lowlight.blocks.statistics import MEASURED

CAT = torch.from_numpy(data.chelsea()).permute(2, 0, 1)[None] / 255


def boxes(plane, radius):
    for row, column in np.ndindex(plane.shape):
        yield (
            (row, column),
            np.s_[max(row - radius, 0) : row + radius + 1, max(column - radius, 0) : column + radius + 1],
        )


def test_the_guided_filter_is_the_mean_of_each_box_s_ridge_regression():
    guide, target = CAT[0, :2, ::25, ::30].double().numpy()
    a, b, expected = np.empty((3, *guide.shape))
    for pixel, box in boxes(guide, 2):
        covariance = np.cov(guide[box].ravel(), target[box].ravel(), bias=True)
        a[pixel] = covariance[0, 1] / (covariance[0, 0] + 0.01)
        b[pixel] = target[box].mean() - a[pixel] * guide[box].mean()
    for pixel, box in boxes(guide, 2):
        expected[pixel] = a[box].mean() * guide[pixel] + b[box].mean()
    guide, target = (torch.from_numpy(plane)[None, None] for plane in (guide, target))
    filtered = GuidedUpsample()(guide, GuidedFit(radius=2, eps=0.01)(guide, target))
    np.testing.assert_allclose(filtered[0, 0], expected, atol=1e-9)


def test_a_scene_view_of_a_plain_photo_is_the_overview():
    view = MEASURED.overview(0.2 + 0.7 * CAT, 48)
    torch.testing.assert_close(SceneView(3)(view), view, atol=1e-4, rtol=0)


@pytest.mark.parametrize("padding", [(0, 0, 60, 60), (200, 200, 0, 0), (90, 0, 0, 40)])
def test_a_scene_view_stretches_the_picture_over_its_bars(padding):
    barred = MEASURED.overview(pad(CAT, padding), 96)
    coarse = [
        interpolate(view, 4, mode="area") for view in (SceneView(3, factor=2)(barred), MEASURED.overview(CAT, 48))
    ]
    assert (coarse[0] - coarse[1]).abs().mean() < 0.02


def test_a_scene_view_drops_one_bright_line_but_keeps_many():
    view = MEASURED.overview(CAT, 48) * 0.1 + 0.01
    captioned, striped = view.clone(), view.clone()
    captioned[..., 3:5, 4:24] = striped[..., 2::4, :] = 0.5
    assert SceneView(3)(captioned).max() < 1.01 * view.max()
    torch.testing.assert_close(SceneView(3)(striped), striped, atol=1e-4, rtol=0)


def tone_inputs(image, seed):
    generator = torch.Generator().manual_seed(seed)
    settings, local = (torch.randn(1, channels, 1, 1, generator=generator) for channels in (21, 3))
    return image, settings, MEASURED.overview(image, 48), LogBrightness(3)(image), local


@pytest.mark.parametrize("seed", range(8))
def test_local_tone_keeps_black_white_grey_and_the_order_of_levels(seed):
    levels = torch.linspace(0, 1, 256) ** (1 + seed)
    toned = LocalTone((3, 21, 3, 1, 3))(*tone_inputs(levels.expand(1, 3, 2, 256), seed))[0, :, 0]
    assert toned[:, 0].abs().max() < 2 / 255
    torch.testing.assert_close(toned[:, -1], torch.ones(3), atol=1e-4, rtol=0)
    torch.testing.assert_close(toned, toned[:1].expand(3, -1), atol=1e-5, rtol=0)
    assert toned[0].clamp(min=0).diff().min() > -1e-4


def test_a_contrast_residual_is_a_sum_unless_the_photo_is_flat():
    detail, base = torch.randn(2, 2, 4, 300, 451, generator=torch.Generator().manual_seed(0))
    output = ContrastResidual((4, 4, 3))(detail, base, torch.cat([0.06 * CAT, torch.full_like(CAT, 0.3)]))
    torch.testing.assert_close(output, torch.stack([base[0] + detail[0], base[1]]), atol=1e-4, rtol=0)
