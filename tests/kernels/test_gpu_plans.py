"""How the CUDA loop shares planes among blocks. A plan that asks too much of a GPU would fail only on that GPU."""

import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st

if not pytest.importorskip("lowlight.kernels._native").has_cuda:
    pytest.skip("built without CUDA", allow_module_level=True)

from lowlight.kernels.cuda_common import Device, cuda
from lowlight.kernels.norm_affine.cuda import plan_teams

H100 = Device(132, 232448)
DEVICES = [H100, Device(108, 166912), Device(20, 101376), Device(170, 101376)]
sides = st.integers(1, 300) | st.integers(1, 9000)


@settings(max_examples=300, deadline=None, derandomize=True)
@given(
    shape=st.tuples(st.integers(1, 70), st.integers(1, 130), sides, sides),
    inner=st.booleans(),
    element_size=st.sampled_from([2, 4]),
    device=st.sampled_from(DEVICES),
)
def test_teams_cover_the_planes_and_fit_the_device(shape, inner, element_size, device):
    cut, count, resident = plan_teams(torch.Size(shape), inner, element_size, device)
    assert (cut.splits - 1) * cut.span < shape[2] * shape[3] <= cut.splits * cut.span
    assert (cut.groups - 1) * cut.across < shape[1] <= cut.groups * cut.across
    assert cut.across <= cuda.MAX_ACROSS
    assert cut.splits <= cuda.MAX_TEAM
    assert 1 <= count * cut.splits <= device.multiprocessors
    if resident:
        assert cut.span <= resident * (cuda.TEAM_THREADS // cut.across)
        assert resident <= cuda.most_resident(element_size)
        assert resident * 2 * element_size * cuda.TEAM_THREADS + cuda.TEAM_STATIC_BYTES <= device.shared_bytes


@pytest.mark.parametrize("shape", [(8, 24, 192, 192), (4, 24, 400, 600)])
def test_training_images_stay_on_chip_whole(shape):
    teams = plan_teams(torch.Size(shape), True, 2, H100)
    assert teams.resident
    assert teams.cut.groups == 1
