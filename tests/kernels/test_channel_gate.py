from functools import partial

import pytest
import torch

from lowlight import LowlightError
from lowlight.kernels.channel_gate.op import channel_gate


def check(target, case):
    torch.manual_seed(case.seed)
    channels = case.shape[1]
    (x,) = target.place(case, (2 * torch.randn(case.shape)).round() / 2 if case.seed % 2 else torch.randn(case.shape))
    weight = torch.randn(channels, 2 * channels, 1, 1, device=target.device) / channels
    bias = torch.randn(channels, device=target.device) + 0.5  # some gates are shut
    target.assert_matches_float64(partial(channel_gate, scale=0.3), case, x=x, weight=weight, bias=bias)


def test_matches_float64(target):
    target.for_cases(lambda case: check(target, case), interpreted_examples=2)


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
def test_planes_that_programs_share(gpu, layout):
    check(gpu, gpu.Case((2, 2, 17, 19) if gpu.interpreted else (3, 136, 97, 101), layouts=(layout,), seed=1))


def test_a_nan_spreads_over_its_own_image(quick_target):
    x, weight = torch.rand(2, 3, 4, 5, device=quick_target.device), torch.ones(3, 6, 1, 1)
    x[1, 1, 2, 3] = torch.nan
    out = channel_gate(x, weight, torch.ones(3))
    assert out[0].isfinite().all() and out[1].isnan().all()


def test_opcheck(plain_target):
    shapes = (2, 3, 4, 5), (3, 6, 1, 1), (3,)
    tensors = [torch.rand(shape, device=plain_target.device, requires_grad=True) for shape in shapes]
    results = torch.library.opcheck(torch.ops.lowlight.channel_gate.default, (*tensors, 0.1, plain_target.backend))
    assert set(results.values()) == {"SUCCESS"}


def test_a_weight_of_another_shape_is_named():
    with pytest.raises(LowlightError, match=r"weight must have shape \(3, 6, 1, 1\)"):
        channel_gate(torch.ones(1, 3, 2, 2), torch.ones(3, 3, 1, 1), torch.ones(3))
