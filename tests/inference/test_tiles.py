from fractions import Fraction

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import lowlight
from lowlight.blocks import whole_image
from lowlight.inference import Enhancer, Stream, runner
from lowlight.inference.settings import EnhancerWarning
from lowlight.inference.tiling import geometry, tiler, totals
from lowlight.models.zoo import shipped_weights

CHAIN = """
nodes:
  view: {block: overview, size: 8}
  grid: {block: conv}
  map: {block: spread, from: [input, grid]}
  lit: {block: add, from: [input, map]}
  half: {block: downsample}
  stem: {block: conv, channels: 8, init_scale: 4.0}
  attention: {block: dual_attention, repeat: 2}
  contrast: {block: aiceb, from: [attention, stem], steps: 2, shared: false}
  up: {block: upsample}
  head: {block: conv, channels: 3, init_scale: 0.2, init_bias: 0.5}
"""


def psnr(a, b):
    return -10 * np.log10(np.mean((a - b) ** 2) + 1e-20)


@pytest.fixture
def lamp_in_a_corner(dark):
    """The gradient and the lamp give every tile statistics of its own."""

    def make(height, width):
        scene = np.tile(dark, (2, 3, 1))[:height, :width] / 255 * np.linspace(0.2, 1.5, width)[:, None]
        scene[5:25, -30:-8] = 1
        return scene.astype(np.float32)

    return make


@given(st.integers(1, 900), st.integers(1, 900), st.integers(0, 40), st.sampled_from([1, 2, 8]), st.integers(128, 300))
def test_cores_cover_the_image_once_with_full_margins(height, width, margin, multiple, side):
    covered = np.zeros((geometry.round_up(height, multiple), geometry.round_up(width, multiple)), int)
    for tile in geometry.cut(height, width, side, margin, multiple, multiple):
        covered[tile.core] += 1
        for span in tile:
            assert all(position % multiple == 0 for position in span[:5])
            assert span.start <= max(0, span.first - margin) and span.stop >= min(span.length, span.last + margin)
    assert (covered == 1).all()


@pytest.mark.parametrize("name", shipped_weights())
def test_tiled_matches_whole_for_shipped_models(name, lamp_in_a_corner, monkeypatch):
    monkeypatch.setattr(totals, "LOOP_SAMPLES", 1 << 14)
    enhancer = Enhancer(name, tile=192)
    image = lamp_in_a_corner(301, 419)
    whole, tiled = Enhancer(name, tile=0)(image), enhancer(image)
    assert psnr(tiled, whole) > 50
    assert np.abs(tiled - whole).mean((0, 2)).max() < 1 / 255


def test_a_users_recipe_with_a_chain_of_statistics(tmp_path, lamp_in_a_corner, monkeypatch):
    monkeypatch.setattr(tiler, "LEAST_SAMPLE", 128 * 128)
    torch.manual_seed(0)
    (tmp_path / "chain.yaml").write_text(CHAIN)
    model, image = lowlight.create_model(tmp_path / "chain.yaml"), lamp_in_a_corner(201, 333)
    whole = Enhancer(model, tile=0)(image)
    assert psnr(Enhancer(model)(image[:, :128]), whole[:, :128]) < 40
    assert psnr(Enhancer(model, tile=128)(image), whole) > 52


class Attention(torch.nn.Module):
    """Restormer's attention across channels, twice, then IAT's attention of queries over pixels."""

    reach = 2

    def __init__(self):
        super().__init__()
        self.convs = torch.nn.ModuleList(torch.nn.Conv2d(c, 18, 3, padding=1) for c in (3, 6))

    def forward(self, x):
        for conv in self.convs:
            q, k, v = conv(8 * x).chunk(3, 1)
            weights = (4 * whole_image().products(q, k, heads=2).cosine).softmax(3)
            x = (weights @ v.flatten(2).unflatten(1, (2, 3))).reshape(v.shape)
        pooled = whole_image().softmax_pool(q, x, heads=2)
        return 0.5 + 0.1 * torch.tanh(x[:, :3] + pooled[:, 0, 0, :, None, None])


def test_attention_is_shared_by_tiles_and_frames(lamp_in_a_corner, monkeypatch):
    monkeypatch.setattr(tiler, "LEAST_SAMPLE", 128 * 128)
    torch.manual_seed(0)
    model, image = Attention(), lamp_in_a_corner(201, 333)
    whole = Enhancer(model, tile=0)(image)
    assert psnr(Enhancer(model)(image[:, :128])[:, :120], whole[:, :120]) < 45
    assert psnr(Enhancer(model, tile=128)(image), whole) > 52
    stream = Stream(model)
    for _ in range(2):
        np.testing.assert_allclose(stream(image), whole, atol=1e-5)


class ScaledByItsTexture(torch.nn.Module):
    """It asks for two statistics. A sample misjudges the second, and correcting that changes colours alone."""

    reach = 0

    def forward(self, x):
        texture = (3000 * x).sin().relu() ** 64
        return 0.2 + whole_image().summary(x).mean + x * (0.3 + 12 * whole_image().summary(texture).mean)


@pytest.mark.parametrize("dtype", [np.float32, np.uint8])
def test_a_change_of_colour_saves_a_second_sweep(dtype, lamp_in_a_corner, monkeypatch):
    monkeypatch.setattr(tiler, "LEAST_SAMPLE", 96 * 96)
    monkeypatch.setattr(tiler, "CORRECTION_ERROR", 0)
    white, corrections = 255 if dtype == np.uint8 else 1, []
    correct, image = tiler.PatchSample.correct, (lamp_in_a_corner(201, 333) * white).astype(dtype)
    monkeypatch.setattr(
        tiler.PatchSample, "correct", lambda *given: corrections.append(correct(*given)) or corrections[-1]
    )
    whole, tiled = (Enhancer(ScaledByItsTexture(), tile=tile)(image) / white for tile in (0, 128))
    assert len(corrections) == 1 and corrections[0].change > tiler.TOLERANCE
    assert psnr(tiled, whole) > 56


class ResizesAligned(torch.nn.Module):
    def __init__(self, factor):
        super().__init__()
        self.multiple, self.reach = factor, 3 * factor

    def forward(self, x):
        return whole_image().resize_aligned(whole_image().resize_aligned(x, Fraction(1, self.multiple)), self.multiple)


@pytest.mark.parametrize("factor", [2, 12])
def test_aligned_resizing_knows_where_a_tile_lies(factor, lamp_in_a_corner):
    model, image = ResizesAligned(factor), lamp_in_a_corner(204, 336)
    np.testing.assert_allclose(Enhancer(model, tile=128)(image), Enhancer(model, tile=0)(image), atol=1e-4)


def test_a_large_image_is_never_given_to_the_model_whole(gain_model):
    enhancer, sizes = Enhancer(gain_model, device="cpu"), []
    enhancer.model.register_forward_pre_hook(lambda module, inputs: sizes.append(inputs[0][0, 0].numel()))
    image = np.random.default_rng(0).integers(0, 30, (1700, 2500, 3), np.uint8)
    assert np.abs(enhancer(image).astype(int) - Enhancer(gain_model, tile=0)(image)).max() <= 1
    assert max(sizes) < 2_400_000


class PoolsByItself(torch.nn.Module):
    def __init__(self, reach):
        super().__init__()
        self.reach = reach

    def forward(self, x):
        return 0.4 * x / x.mean()


@pytest.mark.parametrize(("reach", "reason"), [(None, "declares no reach"), (0, "pools without")])
def test_a_model_that_cannot_share_runs_whole_while_it_fits_then_in_blended_tiles(reach, reason, monkeypatch):
    ramp = np.linspace(0.05, 0.1, 600)[:, None] + np.linspace(0, 0.1, 700)
    model, image = PoolsByItself(reach), np.dstack([ramp, ramp, 1.1 * ramp]).astype(np.float32)
    np.testing.assert_allclose(Enhancer(model)(image), 0.4 * image / image.mean(), atol=1e-5)
    monkeypatch.setattr(runner, "CPU_BUDGET", 4 << 20)
    with pytest.warns(EnhancerWarning, match=reason):
        tiled = Enhancer(model, device="cpu")(image)
    assert np.abs(tiled - 0.4 * image / image.mean()).max() < 2 / 255


class Unsteady(torch.nn.Module):
    """Adds to each tile a level of its own, but not to an image as small as the probe, so it gets no guide."""

    def forward(self, x):
        return x + 0.1 * (x.shape[2] > 32) * x.mean()


def test_tiles_that_disagree_are_cross_faded():
    image = np.dstack([np.linspace(0, 0.4, 500)[:, None] + np.linspace(0, 0.4, 600)] * 3).astype(np.float32)
    with pytest.warns(EnhancerWarning):
        offset = Enhancer(Unsteady(), tile=192)(image) - image
    assert np.ptp(offset) > 0.04
    assert max(np.abs(np.diff(offset, axis=axis)).max() for axis in (0, 1)) < 3e-4


@pytest.mark.parametrize("size", [(331, 517), (170, 1001)])
def test_blending_leaves_tiles_that_agree_as_they_are(size, lamp_in_a_corner):
    image = (lamp_in_a_corner(*size) * 255).astype(np.uint8)
    with pytest.warns(EnhancerWarning):
        np.testing.assert_array_equal(Enhancer(torch.nn.Identity(), tile=160)(image), image)


@pytest.mark.parametrize("reach", [None, 0])
def test_the_node_that_cannot_share_is_named(reach, tmp_path, lamp_in_a_corner):
    @lowlight.register_block(f"test_pools_{reach}".lower())
    class Pools(lowlight.Block):
        def __init__(self, in_channels: int) -> None:
            super().__init__(in_channels, reach=reach)

        forward = PoolsByItself.forward

    nodes = f"first: {{block: conv, init_bias: 0.1}}, culprit: {{block: test_pools_{reach}}}, last: {{block: conv}}"
    (tmp_path / "model.yaml").write_text(f"nodes: {{{nodes.lower()}}}")
    with pytest.warns(EnhancerWarning, match="node 'culprit'"):
        Enhancer(lowlight.create_model(tmp_path / "model.yaml"), tile=160)(lamp_in_a_corner(200, 300))
