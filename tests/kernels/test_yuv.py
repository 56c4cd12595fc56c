import numpy as np
import pytest
import torch
from hypothesis import example, given, settings
from hypothesis import strategies as st

from lowlight import LowlightError
from lowlight.kernels.backends import use_backend, why_unavailable
from lowlight.kernels.yuv.op import rgb_to_yuv, yuv_to_rgb
from lowlight.kernels.yuv.reference import Coding

INSTRUCTION_SETS = []
if not why_unavailable("cpu"):
    from lowlight.kernels.native import extension

    INSTRUCTION_SETS = extension.cpu.instruction_sets()

BT709 = np.array([[0.2126, 0.7152, 0.0722], [-0.114572, -0.385428, 0.5], [0.5, -0.454153, -0.045847]])
MARGIN = 77  # the level of the padding behind each row
sides = st.integers(1, 70)
frames = given(st.tuples(sides, sides), st.sampled_from([(2, 2), (1, 2), (1, 1)]), st.sampled_from([8, 10, 16]))
quick = settings(max_examples=25, deadline=None, derandomize=True)


@pytest.fixture(params=["reference", *INSTRUCTION_SETS])
def backend(request, poisoned, threads):
    """A GPU runs the reference."""
    threads(2)
    if request.param == "reference":
        with use_backend("reference"):
            yield
    else:
        best = extension.cpu.instruction_set()
        extension.cpu.use_instruction_set(request.param)
        yield
        extension.cpu.use_instruction_set(best)


def full_range(bits):
    matrix = BT709 * (2**bits - 1)
    return Coding(matrix.tolist(), np.linalg.inv(matrix).tolist(), [0, 2 ** (bits - 1), 2 ** (bits - 1)], 2**bits - 1)


def random_planes(size, steps, bits):
    """Returns the planes, and the padded arrays that they are views of."""
    rng, chroma = np.random.default_rng(0), [-(-side // step) for side, step in zip(size, steps, strict=True)]
    levels = [rng.integers(2**bits, size=shape, dtype="u1" if bits == 8 else "u2") for shape in (size, chroma, chroma)]
    padded = [np.pad(plane, ((0, 0), (0, 3)), constant_values=MARGIN) for plane in levels]
    return [torch.from_numpy(plane[:, :-3]) for plane in padded], padded


def check_to_rgb(size, steps, bits):
    coding, (planes, _) = full_range(bits), random_planes(size, steps, bits)
    rows, columns = np.indices(size)
    chroma = [plane.numpy()[rows // steps[0], columns // steps[1]] for plane in planes[1:]]
    expected = (np.stack([planes[0].numpy(), *chroma], -1) - np.array(coding.zero)) @ np.array(coding.inverse).T
    np.testing.assert_allclose(yuv_to_rgb(planes, coding)[0].permute(1, 2, 0), expected.clip(0, 1), atol=1e-6)


def check_from_rgb(size, steps, bits, layout=lambda x: x):
    coding, (planes, padded) = full_range(bits), random_planes(size, steps, bits)
    rgb = layout(torch.rand(1, 3, *size) * 2 - 0.5)
    assert rgb_to_yuv(rgb, coding, planes)
    exact = rgb[0].permute(1, 2, 0).double().numpy().clip(0, 1) @ np.array(coding.matrix).T + coding.zero
    even = np.pad(exact, [*((0, -side % step) for side, step in zip(size, steps, strict=True)), (0, 0)], "edge")
    chroma = even.reshape(len(even) // steps[0], steps[0], -1, steps[1], 3).mean((1, 3))
    for plane, expected in zip(planes, (exact[..., 0], chroma[..., 1], chroma[..., 2]), strict=True):
        assert np.abs(plane.numpy() - expected.clip(max=coding.top)).max() < 0.5 + 3e-7 * coding.top
    assert all((plane[:, -3:] == MARGIN).all() for plane in padded)


def test_both_ways_match_float64(backend, layouts):
    @quick
    @frames
    @example((1, 1), (2, 2), 8)
    def check(size, steps, bits):
        check_to_rgb(size, steps, bits)
        check_from_rgb(size, steps, bits, layouts[sum(size) % len(layouts)])

    check()


@pytest.mark.parametrize(("size", "steps", "bits"), [((721, 1024), (2, 2), 8), ((151, 163), (1, 2), 10)])
def test_frames_that_threads_share_and_that_bypass_the_cache(backend, size, steps, bits):
    check_to_rgb(size, steps, bits)
    check_from_rgb(size, steps, bits)


@pytest.mark.parametrize("place", [(0, 0, 0), (1, 75, 80), (2, 150, 162)])
def test_one_nan_is_reported_and_an_infinity_is_clamped(backend, place):
    planes, rgb = random_planes((151, 163), (2, 2), 8)[0], torch.rand(1, 3, 151, 163)
    rgb[0, :, *place[1:]] = torch.inf
    assert rgb_to_yuv(rgb, full_range(8), planes)
    assert planes[0][place[1:]] == 255
    rgb[0, *place] = torch.nan
    assert not rgb_to_yuv(rgb, full_range(8), planes)


def test_planes_that_do_not_fit_are_refused():
    coding, (planes, _) = full_range(8), random_planes((8, 8), (2, 2), 8)
    luma, first, second = planes
    for wrong in ([luma, first[1:], second[1:]], [luma, first, luma], [luma.T, first, second], [luma.int()] * 3):
        with pytest.raises(LowlightError, match="planes"):
            yuv_to_rgb(wrong, coding)
    with pytest.raises(LowlightError, match="shape"):
        rgb_to_yuv(torch.rand(1, 3, 8, 7), coding, planes)
