"""The ops that look at a photo to judge its exposure. Their kernels have no backward pass."""

from functools import partial

import pytest
import torch
import torch.nn.functional as F
from hypothesis import strategies as st

from lowlight import LowlightError
from lowlight.kernels import use_backend
from lowlight.kernels.area_average.op import area_average
from lowlight.kernels.guided_fit.op import guided_fit
from lowlight.kernels.levels.op import levels
from lowlight.kernels.log_brightness.op import log_brightness
from lowlight.kernels.scene_view.op import scene_view
from lowlight.kernels.verify import excess

OPS = {
    "area_average": partial(area_average, size=2),
    "scene_view": partial(scene_view, factor=2),
    "guided_fit": lambda x: guided_fit(x[:, :1], x, radius=1),
    "levels": levels,
    "log_brightness": log_brightness,
}
every_op = pytest.mark.parametrize("op", OPS.values(), ids=OPS)


def assert_matches(function, *maps):
    result, exact = function(*maps), function(*(x.double() for x in maps))
    assert result.shape == exact.shape
    assert excess(result, exact).max() <= (0.2 if result.dtype == torch.float32 else 1)


def framed(shape, bars):
    """A dark picture with a caption, a lamp, cells that are nearly black, and black bars of these widths."""
    x = F.interpolate(torch.rand(*shape[:2], 4, 4) ** 2, shape[2:], mode="bilinear") * (0.1 + 0.05 * torch.rand(shape))
    height, width = shape[2:]
    x[..., height // 2 : height // 2 + 2, width // 4 : width // 2] += 0.4 * torch.rand(shape[0], 1, 1, 1)
    x[..., -height // 4, -width // 4] = 1
    x[..., : bars[0], :] *= 0.02
    x[..., width - bars[1] :] = 0
    return x


def test_area_average_matches_float64(target):
    def check(case, size):
        torch.manual_seed(case.seed)
        size = min(size, 4) if target.interpreted else size
        assert_matches(partial(area_average, size=size), *target.place(case, torch.rand(case.shape)))

    target.for_cases(check, interpreted_examples=2, size=st.integers(1, 50))


def test_a_large_area_average_on_three_threads(target, threads):
    threads(3)
    x = torch.rand((1, 1, 9, 300) if target.interpreted else (2, 3, 130, 257), device=target.device)
    assert_matches(partial(area_average, size=3 if target.interpreted else 37), x)


@pytest.mark.parametrize("op", [levels, log_brightness])
def test_logarithms_match_float64(target, op):
    def check(case):
        torch.manual_seed(case.seed)
        assert_matches(op, *target.place(case, torch.rand(case.shape) ** 4 * 1.1 - 0.01))

    target.for_cases(check, interpreted_examples=2)
    check(target.Case((1, 1, 33, 34) if target.interpreted else (2, 3, 130, 257)))


def test_guided_fit_matches_float64(target):
    def check(case, radius, eps):
        torch.manual_seed(case.seed)
        guide = -4 * torch.rand(case.shape)[:, :1]
        maps = target.place(case, guide, guide + torch.rand(case.shape))
        assert_matches(partial(guided_fit, radius=min(radius, 2) if target.interpreted else radius, eps=eps), *maps)

    target.for_cases(check, interpreted_examples=2, radius=st.integers(1, 4), eps=st.sampled_from([0.05, 1.0]))


def test_scene_view_matches_float64(target):
    def check(case, factor, bars):
        torch.manual_seed(case.seed)
        batch, channels, height, width = case.shape
        overview = framed((batch, min(channels, 4), height * factor, width * factor), bars)
        assert_matches(partial(scene_view, factor=factor), *target.place(case, overview))

    bars = st.tuples(st.integers(0, 9), st.integers(0, 9))
    target.for_cases(check, interpreted_examples=2, factor=st.integers(1, 3), bars=bars)


def test_scene_view_of_many_tiles(target):
    overview = framed((1, 1, 33, 34) if target.interpreted else (5, 3, 96, 96), (20, 13)).to(target.device)
    assert_matches(partial(scene_view, factor=1 if target.interpreted else 2), overview)


def test_scene_view_of_black_is_black(plain_target):
    assert not scene_view(torch.zeros(1, 3, 6, 6, device=plain_target.device)).any()


@every_op
def test_a_nan_shows_in_its_image_alone(target, op):
    x = torch.rand(2, 1 if target.interpreted else 2, 8, 10, device=target.device)
    x[1, -1, 3, 4] = torch.nan
    assert op(x).isnan().flatten(1).any(1).tolist() == [False, True]


@every_op
def test_gradients_are_left_to_the_reference(plain_target, op):
    x = framed((2, 3, 12, 14), (2, 0)).to(plain_target.device).requires_grad_()
    gradients = torch.autograd.grad(op(x).square().sum(), x)
    with use_backend("reference"):
        torch.testing.assert_close(gradients, torch.autograd.grad(op(x).square().sum(), x))


def test_wrong_shapes_are_named():
    x = torch.rand(1, 3, 5, 6)
    with pytest.raises(LowlightError, match=r"\(5, 6\), must be multiples of 2"):
        scene_view(x, 2)
    with pytest.raises(LowlightError, match=r"guide must have shape \(1, 1, 5, 6\)"):
        guided_fit(x, x)
