"""Blocks against the papers' equations, written out plainly."""

import pytest
import torch
import torch.nn.functional as F
from hypothesis import given, settings
from hypothesis import strategies as st

from lowlight import reparameterize
from lowlight.blocks import ACB, AFAB, AICEB, Conv, DualAttention, LuminanceCurve, MultiScaleConv, Tone
from lowlight.blocks.high_pass_conv import HighPassConv
from lowlight.blocks.statistics import MEASURED, Recorder, statistics_from
from lowlight.kernels.tone.reference import shoulder


@pytest.fixture(autouse=True)
def seeded():
    torch.manual_seed(0)


@pytest.mark.parametrize("depthwise", [False, True])
def test_multi_scale_conv_is_the_sum_of_its_branches(depthwise):
    block, x = MultiScaleConv(4, depthwise=depthwise), torch.randn(1, 4, 9, 5)
    folded = reparameterize(block)
    assert isinstance(folded, Conv)
    assert folded.weight.shape[2:] == (7, 7)
    for module in (block, folded):
        torch.testing.assert_close(module(x), sum(branch(x) for branch in block.branches))


def test_acb_folds_into_one_3x3():
    block, x = ACB(4), torch.randn(1, 4, 6, 6)
    torch.testing.assert_close(block(x), F.leaky_relu(sum(branch(x) for branch in block.branches), 0.2))
    assert sum(weight.numel() for weight in reparameterize(block).parameters()) == 4 * 4 * 9 + 4


def test_one_curve_step():
    step = LuminanceCurve((1, 1), bound=False)
    assert step(torch.full((1, 1, 1, 1), 0.25), torch.full((1, 1, 1, 1), 0.5)).item() == 0.34375


def test_dual_attention_pools_mean_plus_deviation():
    block, x = DualAttention(6), torch.randn(2, 6, 7, 8)
    pooled = x.mean((2, 3)) + x.std((2, 3), correction=0)
    channel = torch.sigmoid(F.conv1d(pooled[:, None], block.channel.weight, padding=1))[:, 0, :, None, None]
    spatial = block.spatial(torch.stack([x.mean(1), x.amax(1)], 1))
    torch.testing.assert_close(block(x), block.merge(torch.cat([x * channel, x * spatial], 1)))


def test_afab_weights_sum_to_one():
    x = torch.randn(2, 4, 5, 5)
    torch.testing.assert_close(AFAB([4, 4, 4])(x, x, x), x)


def written_out(block, x, theta):
    """Equations 4 to 7 for one image. Returns its output and depth."""
    confidences = [block.confidence(x).item()]
    for step in range(block.steps):
        alpha, beta = block.layers[0 if block.shared else step].coefficients(theta)
        x = torch.relu((alpha + 1) * F.instance_norm(x) + beta)
        confidences.append(block.confidence(x).item())
        if step >= 2 and torch.tensor(confidences[-4:]).diff().abs().max() < block.threshold:
            break
    return x, step + 1


@pytest.mark.parametrize(("shared", "threshold"), [(True, 5e-3), (False, 4e-3)])
@torch.no_grad()
def test_aiceb_stops_each_image_by_itself(shared, threshold):
    block = AICEB((8, 8), threshold=threshold, shared=shared)
    theta = torch.randn(4, 8, 16, 16) * torch.tensor([0.01, 0.5, 2, 6])[:, None, None, None]
    x = torch.randn_like(theta)
    outputs, depths = zip(*(written_out(block, x[[n]], theta[[n]]) for n in range(4)), strict=True)
    assert len(set(depths)) > 1
    with statistics_from(Recorder()) as recorder:
        torch.testing.assert_close(block(x, theta), torch.cat(outputs), atol=2e-3, rtol=2e-3)
    if shared:
        assert recorder.depths[-1].tolist() == list(depths)


@settings(derandomize=True, deadline=None, max_examples=50)
@given(gain=st.floats(1, 200), knee=st.floats(0, 0.95))
def test_shoulder_is_monotone_keeps_white_and_has_the_gain(gain, knee):
    x = torch.linspace(0, 1, 256, dtype=torch.float64)
    gain, knee = torch.tensor(gain, dtype=torch.float64), torch.tensor(knee, dtype=torch.float64)
    y = shoulder(x, gain, knee)
    assert (y.diff() > 0).all()
    assert y[-1].item() == pytest.approx(1)
    assert (shoulder(x[1] * 1e-5, gain, knee) / (x[1] * 1e-5)).item() == pytest.approx(gain.item(), rel=1e-3)


def test_tone_without_gain_changes_nothing():
    image, settings_ = torch.rand(1, 3, 5, 5), torch.randn(1, 12, 1, 1)
    settings_[:, 0] = -3
    torch.testing.assert_close(Tone([3, 12, 3])(image, settings_, image), image, atol=1e-5, rtol=0)


def test_high_pass_conv_damps_flat_input_alone():
    damped, flat = HighPassConv(3, 4, damping=0.75), torch.ones(1, 3, 3, 3)
    wave = torch.randn(flat.shape)
    for x, share in ((flat, 0.25), (wave - wave.mean(), 1)):
        ours, plain = (block(x)[0, :, 1, 1] - damped.conv.bias for block in (damped, damped.conv))
        torch.testing.assert_close(ours, share * plain)


def test_overview_and_spread_match_pytorch():
    x = torch.rand(2, 3, 24, 36)
    torch.testing.assert_close(MEASURED.overview(x, 6), F.adaptive_avg_pool2d(x, 6))
    torch.testing.assert_close(MEASURED.overview(x, 7).mean((2, 3)), x.mean((2, 3)))
    grid = torch.rand(2, 1, 5, 5)
    torch.testing.assert_close(MEASURED.spread(grid, x), F.interpolate(grid, (24, 36), mode="bilinear"))


@pytest.mark.parametrize(
    ("options", "padding", "function"),
    [
        ({"kernel": 4, "stride": 2, "bias": False, "activation": "gelu"}, 1, F.gelu),
        ({"kernel": 2, "stride": 2, "activation": "silu"}, 0, F.silu),
        ({"dilation": 3, "activation": "leaky_relu", "slope": 0.1}, 3, lambda x: F.leaky_relu(x, 0.1)),
        ({"padding_mode": "reflect", "groups": "depthwise", "activation": "prelu"}, 1, lambda x: F.leaky_relu(x, 0.2)),
        ({"kernel": 5, "padding_mode": "replicate", "activation": "channel_prelu", "slope": 0.0}, 2, F.relu),
    ],
)
def test_conv_options(options, padding, function):
    conv, x, stride = Conv(4, 8, **options), torch.randn(2, 4, 12, 10), options.get("stride", 1)
    padded = F.pad(x, [padding] * 4, options.get("padding_mode", "constant"))
    groups = 4 if "groups" in options else 1
    exact = function(F.conv2d(padded, conv.weight, conv.bias, stride, 0, options.get("dilation", 1), groups))
    assert isinstance(conv, torch.nn.Conv2d)
    assert (conv.bias is None, conv.reach, exact.shape[2]) == ("bias" in options, padding, 12 // stride)
    torch.testing.assert_close(conv(x), exact)
