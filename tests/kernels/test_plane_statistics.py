import pytest
import torch

from lowlight.kernels import plane_statistics


def check(target, case):
    torch.manual_seed(case.seed)
    (x,) = target.place(case, torch.randn(case.shape) + 3 * torch.randn(*case.shape[:2], 1, 1))
    target.assert_matches_float64(plane_statistics, case, x=x)
    # The maximum's gradient would dwarf the others.
    target.assert_matches_float64(lambda x: plane_statistics(x)[:2], case, x=x)


def test_matches_float64(target):
    target.for_cases(lambda case: check(target, case))


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
@pytest.mark.parametrize("shape", [(1, 2, 367, 359), (2, 32, 41, 37)])
def test_planes_that_threads_or_blocks_share(target, threads, shape, layout):
    threads(3)
    check(target, target.Case(target.affordable(shape), torch.bfloat16, (layout,)))


def test_known_values_and_shared_ties(any_target):
    x = torch.tensor([-1.0, -5.0, -1.0, -5.0], dtype=torch.float16, device=any_target.device, requires_grad=True)
    statistics = plane_statistics(x.view(1, 1, 2, 2))
    assert [(value.item(), value.dtype) for value in statistics] == [(v, torch.float32) for v in (-3, 4, -1)]
    statistics[2].sum().backward()
    assert x.grad.tolist() == [0.5, 0, 0.5, 0]


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
@pytest.mark.parametrize("lamp", [0.0, 50.0])
def test_nearly_flat_plane_keeps_its_variance(target, layout, lamp):
    """The mean of squares less the squared mean fails here; with the lamp, so does centring on the first pixel."""
    case = target.Case((1, 3, 40, 50) if target.interpreted else (1, 3, 300, 400), layouts=(layout,))
    values = 100 + 0.01 * torch.randn(case.shape)
    values[:, :, 0, 0] += lamp
    (x,) = target.place(case, values)
    exact = x.double().var((2, 3), correction=0, keepdim=True)
    torch.testing.assert_close(plane_statistics(x)[1].double(), exact, rtol=3e-4, atol=0)
