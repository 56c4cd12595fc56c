"""The rewrites of the blocks that judge exposure, each against its block in float64."""

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowlight.blocks.global_pool import GlobalPool
from lowlight.blocks.guided_filter import GuidedUpsample
from lowlight.blocks.levels import Levels
from lowlight.blocks.spread import Spread
from lowlight.blocks.statistics import Recorder, statistics_from
from lowlight.fastpath import rewritten

pytestmark = pytest.mark.usefixtures("instruction_set", "three_threads")
examples = settings(max_examples=15, deadline=None, derandomize=True, suppress_health_check=list(HealthCheck))
shapes = st.tuples(st.integers(1, 3), st.integers(1, 5), st.integers(1, 40), st.integers(1, 40))
shapes |= st.just((2, 3, 130, 257))
layouts = st.sampled_from([torch.contiguous_format, torch.channels_last])


def picture(shape, layout):
    """With deep shadows, some values below black, and gaps between its rows."""
    whole = torch.rand(*shape[:3], shape[3] + 1) ** 4 * 1.1 - 0.01
    return whole.contiguous(memory_format=layout)[..., 1:]


def assert_rewrite(block, *inputs):
    exact = block(*(x.double() for x in inputs))
    torch.testing.assert_close(rewritten(block)(*inputs), exact.float(), atol=1e-5, rtol=1e-5)


def test_global_pool(launched):
    @examples
    @given(shapes, layouts)
    def check(shape, layout):
        launched.clear()
        assert_rewrite(GlobalPool(shape[1], ["max", "std", "mean"]), picture(shape, layout))
        assert launched == {"global_pool": 1}

    check()


def test_guided_upsample(launched):
    @examples
    @given(shapes, layouts, st.integers(1, 50), st.integers(1, 50))
    def check(shape, layout, rows, columns):
        launched.clear()
        guide, fit = picture(shape, layout)[:, :1], picture((shape[0], 2 * shape[1], rows, columns), layout)
        assert_rewrite(GuidedUpsample((1, fit.shape[1])), guide, fit)
        assert launched == {"guided_upsample": 1}

    check()


@pytest.mark.parametrize("size", [(7, 5), (33, 50)])
def test_spread_without_the_cpu_s_kernel(size, launched):
    with torch.autocast("cpu"):
        assert_rewrite(Spread((1, 2)), torch.rand(2, 1, *size), torch.rand(2, 2, 12, 12))
    assert not launched


@pytest.mark.parametrize("block", [Levels(3), GlobalPool(3)], ids=["levels", "global_pool"])
def test_statistics_are_still_recorded(block):
    with statistics_from(Recorder()) as recorder:
        rewritten(block)(torch.rand(1, 3, 4, 4))
    assert len(recorder.statistics) == 1
