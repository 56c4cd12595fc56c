import pytest
import torch
from hypothesis import strategies as st

from lowlight import LowlightError
from lowlight.kernels import use_backend
from lowlight.kernels.tone.op import local_tone, tone

# A view's levels, from uniform noise: each takes another branch of the formula.
SCENES = {
    "dark": lambda x: 0.1 * x - 0.01,
    "lamps": lambda x: 0.05 * x + 0.5 * x**12,
    "uneven": lambda x: (x[:, :1] ** 3 + 0.05 * x).clamp(max=1),
    "partly uneven": lambda x: 0.08 + 0.55 * x[:, :1] + 0.02 * x,
    "bright": lambda x: 0.5 + 0.5 * x,
    "nearly grey": lambda x: 0.2 * x[:, :1] + 0.005 * x,
    "black": lambda x: 0 * x,
}


def inputs(target, case, steps, scene, channels):
    torch.manual_seed(case.seed)
    batch, _, height, width = case.shape
    image = torch.rand(batch, channels, height, width) ** 3 * 1.02 - 0.01
    settings, local = torch.randn(batch, 3 + channels * (2 + steps), 1, 1), torch.randn(batch, 3, 1, 1)
    view = SCENES[scene](torch.rand(batch, 3, 9, 13))
    return target.place(case, image, settings, -3 * torch.rand(batch, 1, height, width), local, view)


def check_local_tone(target, case, steps, scene, lit=True):
    image, settings, light, local, view = inputs(target, case, steps, scene, 3)

    def function(image, settings, *more):
        return local_tone(image, settings, view.to(image.dtype), *more)

    more = {"light": light, "local": local} if lit else {}
    target.assert_matches_float64(function, case, image=image, settings=settings, **more)


def test_tone_matches_float64(target):
    def check(case, steps, scene, shaded):
        image, settings, light, _, view = inputs(target, case, steps, scene, min(case.shape[1], 5))

        def function(image, settings, *shade):
            return tone(image, settings, view.to(image.dtype), *shade)

        more = {"shade": light + 1.5} if shaded else {}
        target.assert_matches_float64(function, case, image=image, settings=settings, **more)

    scenes = st.sampled_from(list(SCENES))
    target.for_cases(check, interpreted_examples=2, steps=st.integers(1, 5), scene=scenes, shaded=st.booleans())


def test_local_tone_matches_float64(target):
    def check(case, steps, scene, lit):
        check_local_tone(target, case, steps, scene, lit)

    scenes = st.sampled_from(list(SCENES))
    target.for_cases(check, interpreted_examples=2, steps=st.integers(1, 5), scene=scenes, lit=st.booleans())


@pytest.mark.parametrize("scene", SCENES)
def test_every_kind_of_scene(target, scene):
    check_local_tone(target, target.Case((1 if target.interpreted else 4, 3, 6, 7)), 2, scene)


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
def test_many_tiles_on_three_threads(target, threads, layout):
    threads(3)
    shape = (1, 3, 19, 37) if target.interpreted else (2, 3, 131, 97)
    check_local_tone(target, target.Case(shape, layouts=(layout,)), 4, "partly uneven")


def test_under_autocast_only_the_narrow_settings_get_gradients(target):
    image, settings, light, local, view = inputs(target, target.Case((2, 3, 6, 7)), 4, "lamps", 3)

    def function(settings, local):
        wide = torch.promote_types(settings.dtype, torch.float32)
        with torch.autocast(target.device, torch.bfloat16):
            return local_tone(image.to(wide), settings, view.to(wide), light.to(wide), local)

    settings, local = settings.bfloat16(), local.bfloat16()
    assert function(settings, local).dtype == torch.float32
    target.assert_matches_float64(function, target.Case(image.shape), settings=settings, local=local)


def test_what_the_kernels_lack_is_left_to_the_reference(plain_target):
    image, settings, light, local, view = inputs(plain_target, plain_target.Case((2, 3, 6, 7)), 1, "lamps", 3)

    def results():
        of_view = torch.autograd.grad(local_tone(image, settings, view.requires_grad_(), light, local).sum(), view)
        return of_view, tone(image, settings, view.detach(), light[..., :1, :1])

    fused = results()
    with use_backend("reference"):
        torch.testing.assert_close(fused, results())


def test_a_nan_stays_in_its_pixel_or_from_the_view_in_its_image(target):
    image, settings, light, local, view = inputs(target, target.Case((2, 3, 6, 7)), 1, "lamps", 3)
    image[0, 1, 2, 3] = view[1, 2, 3, 4] = torch.nan
    spoilt = local_tone(image, settings, view, light, local).isnan()
    assert spoilt[0, :, 2, 3].all() and spoilt[0].sum() == 3 and spoilt[1].all()


def test_wrong_channels_are_named():
    image = torch.rand(1, 3, 4, 4)
    with pytest.raises(LowlightError, match=r"settings need .* not 13"):
        tone(image, torch.zeros(1, 13, 1, 1), image)
    with pytest.raises(LowlightError, match="need 3 channels, not 3 and 1"):
        local_tone(image, torch.zeros(1, 12, 1, 1), image[:, :1])
