import pytest
import torch
from hypothesis import strategies as st

from lowlight import LowlightError
from lowlight.kernels import image_losses, use_backend
from lowlight.kernels.image_losses.reference import TERMS

ALL = {name: 0.5 + index for index, name in enumerate(TERMS)}


def check(target, case, weights):
    if min(case.shape[2:]) < 11:
        weights = weights | {"ssim": 0}
    torch.manual_seed(case.seed)
    image = torch.rand(case.shape[0], 3, *case.shape[2:]) * torch.rand(case.shape[0], 3, 1, 1)
    image, wanted = target.place(case, image, 0.7 * image + 0.3 * torch.rand_like(image))

    def total(image):
        return image_losses(image, wanted.to(image), weights, stability=0.1)[0]

    target.assert_matches_float64(total, case, image=image)
    found = image_losses(image, wanted, weights, stability=0.1)[1]
    with use_backend("reference"):
        exact = image_losses(image.double(), wanted.double(), weights, stability=0.1)[1]
    torch.testing.assert_close(found, exact, rtol=3e-5, atol=1e-6, check_dtype=False)


def test_matches_float64(target):
    some = st.sets(st.sampled_from(TERMS[:-1]), min_size=1).map(lambda names: {name: ALL[name] for name in names})
    target.for_cases(lambda case, weights: check(target, case, weights), interpreted_examples=2, weights=some)


@pytest.mark.parametrize("name", TERMS)
def test_each_loss_alone_on_three_threads(target, threads, name):
    if target.interpreted:
        pytest.skip("too slow to interpret")
    threads(3)
    check(target, target.Case((2, 3, 71, 45), layouts=("channels_last", "nchw")), {name: 2.0})


def test_all_losses_together(target):
    check(target, target.Case((2 - target.interpreted, 3, 11, 13), layouts=("cropped", "channels_last")), ALL)


def test_an_image_that_takes_several_programs(gpu):
    check(gpu, gpu.Case((2, 3, 23, 26)), {"l1": 1, "spatial": 3, "colour": 1, "saturation": 1})


def test_a_nan_reaches_the_total_and_the_gradient(quick_target):
    image = torch.rand(2, 3, 12, 12, device=quick_target.device)
    wanted = image.flip(0)
    image[1, 1, 5, 5] = torch.nan
    total, _ = image_losses(image.requires_grad_(), wanted, ALL)
    total.backward()
    assert total.isnan() and image.grad[1].isnan().any() and image.grad[0].isfinite().all()


def test_opcheck(plain_target):
    image, wanted = torch.rand(2, 2, 3, 11, 12, device=plain_target.device)
    arguments = image.requires_grad_(), wanted, list(ALL.values()), 1e-3, plain_target.backend
    assert set(torch.library.opcheck(torch.ops.lowlight.image_losses.default, arguments).values()) == {"SUCCESS"}


@pytest.mark.parametrize(
    ("shape", "weights", "message"),
    [
        ((1, 4, 12, 12), {"l1": 1}, r"must be \(N, 3, H, W\)"),
        ((0, 3, 12, 12), {"l1": 1}, "not empty"),
        ((1, 3, 12, 12), {"color": 1}, "did you mean 'colour'"),
        ((1, 3, 12, 10), {"ssim": 1}, "at least 11x11"),
    ],
)
def test_mistakes_are_named(shape, weights, message):
    with pytest.raises(LowlightError, match=message):
        image_losses(torch.zeros(shape), torch.zeros(shape), weights)
