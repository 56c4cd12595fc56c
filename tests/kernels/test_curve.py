import pytest
import torch
from hypothesis import strategies as st

from lowlight.kernels import iterative_curve


def inputs(target, case, steps):
    torch.manual_seed(case.seed)
    batch, channels, height, width = case.shape
    return target.place(case, torch.rand(case.shape), torch.rand(batch, steps * channels, height, width) * 2 - 1)


def check(target, case, steps):
    image, params = inputs(target, case, steps)
    target.assert_matches_float64(iterative_curve, case, image=image, params=params)


def test_matches_float64(target):
    target.for_cases(lambda case, steps: check(target, case, steps), steps=st.integers(1, 9))


@pytest.mark.parametrize("layouts", [("nchw",), ("channels_last",), ("nchw", "channels_last")], ids="+".join)
@pytest.mark.parametrize(("shape", "steps"), [((2, 3, 131, 97), 8), ((1, 24, 37, 53), 3)])
def test_many_tiles_on_three_threads(target, threads, shape, steps, layouts):
    threads(3)
    check(target, target.Case(target.affordable(shape), layouts=layouts), steps)


def test_one_step_brightens(any_target):
    image, params = (torch.full((1, 1, 1, 1), value, device=any_target.device) for value in (0.25, 0.5))
    assert iterative_curve(image, params).item() == 0.34375


def test_step_reads_its_own_channels(any_target):
    image = torch.full((1, 2, 1, 1), 0.5, device=any_target.device)
    params = torch.tensor([1.0, 0.0, -1.0, 0.5], device=any_target.device).view(1, 4, 1, 1)
    assert iterative_curve(image, params).flatten().tolist() == [0.5625, 0.625]


def test_range_monotonicity_and_identity(any_target):
    def check_properties(case, steps):
        image, params = inputs(any_target, case, steps)
        params = (2 * params).clamp(-1, 1)  # half of them at the limits
        darker, brighter = iterative_curve(image, params), iterative_curve((image + 0.05).clamp(max=1), params)
        assert darker.min() >= 0
        assert brighter.max() <= 1
        assert (brighter - darker).min() >= -2 * torch.finfo(case.dtype).eps
        assert torch.equal(iterative_curve(image, torch.zeros_like(params)), image)
        assert torch.equal(iterative_curve(image.round(), params), image.round())

    any_target.for_cases(check_properties, steps=st.integers(1, 3 if any_target.interpreted else 9))
