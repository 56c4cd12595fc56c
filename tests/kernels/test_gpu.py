"""The GPU backends at sizes that fill a GPU, where blocks share planes and races would show."""

import gc
from functools import partial

import pytest
import torch

from lowlight.kernels import Stop, iterative_curve, norm_affine_trace, plane_statistics, ssim, use_backend

pytestmark = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
TOLERANCES = {FP32: 3e-4, FP16: 2e-3, BF16: 1e-2}
# A block to a plane, teams of blocks, one team of all, several rounds, and planes that do not fit on chip.
CASES = [
    ((8, 24, 192, 192), BF16, "channels_last"),
    ((2, 24, 400, 600), BF16, "channels_last"),
    ((1, 24, 401, 599), FP32, "channels_last"),
    ((1, 24, 401, 599), FP32, "nchw"),
    ((16, 16, 64, 64), FP16, "nchw"),
    ((3, 40, 97, 101), FP16, "channels_last"),
    ((1, 3, 1500, 1601), FP32, "channels_last"),
    ((1, 1, 2100, 2001), FP32, "nchw"),
    ((2, 32, 130, 140), BF16, "cropped_channels_last"),
]
every_case = pytest.mark.parametrize(
    ("shape", "dtype", "layout"), CASES, ids=["-".join(["x".join(map(str, s)), str(d)[6:], f]) for s, d, f in CASES]
)


@pytest.fixture
def gpu(target):
    if target.backend == "cpu":
        pytest.skip("not a GPU backend")
    return target


def with_gradients(function, *inputs):
    """The outputs, then the gradients under an upstream gradient that depends on nothing but shapes."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*leaves)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    differentiable = [y for y in outputs if y.requires_grad]
    waves = [torch.arange(1, y.numel() + 1, device=y.device).sin().bfloat16().view(y.shape) for y in differentiable]
    upstream = [torch.empty_like(y).copy_(wave) for y, wave in zip(differentiable, waves, strict=True)]
    return [y.detach() for y in outputs], list(torch.autograd.grad(differentiable, leaves, upstream))


def assert_matches_float64(function, *inputs, stray_gradients=0.0):
    actual = with_gradients(function, *inputs)
    with use_backend("reference"):
        exact = with_gradients(function, *(x.double() for x in inputs))
    for kind, strays, values, truths in zip(("output", "gradient"), (0, stray_gradients), actual, exact, strict=True):
        for index, (value, truth) in enumerate(zip(values, truths, strict=True)):
            allowed = TOLERANCES.get(value.dtype, 0) * (truth.abs() + truth.double().square().mean().sqrt())
            assert value.isfinite().all(), f"{kind} {index}"
            assert ((value - truth).abs() > allowed).double().mean() <= strays, f"{kind} {index}"
    torch.testing.assert_close(with_gradients(function, *inputs), actual, atol=0, rtol=0)


def loop_inputs(gpu, shape, dtype, layout):
    noise = torch.randn(3, *shape, device=gpu.device)
    x = noise[0] + torch.randn(*shape[:2], 1, 1, device=gpu.device)
    return gpu.place(gpu.Case(shape, dtype, (layout,)), x, 0.3 * noise[1], 0.5 * noise[2])


def trace(x, alpha, beta, steps, threshold=None):
    stop = threshold and Stop(x.new_ones(x.shape[1]) / x.shape[1], x.new_zeros(1), threshold, 2)
    return tuple(norm_affine_trace(x, alpha, beta, steps, stop=stop))


@every_case
@pytest.mark.parametrize(("steps", "threshold"), [(10, None), (1, None), (10, 0.5), (13, 1e-30)])
def test_loop(gpu, shape, dtype, layout, steps, threshold):
    # Among millions of elements, a few lie so near the ReLU's corner that rounding decides their gradient.
    loop = partial(trace, steps=steps, threshold=threshold)
    assert_matches_float64(loop, *loop_inputs(gpu, shape, dtype, layout), stray_gradients=2e-4)


@every_case
def test_plane_statistics(gpu, shape, dtype, layout):
    if gpu.backend == "cuda":
        pytest.skip("it runs on Triton")
    assert_matches_float64(plane_statistics, loop_inputs(gpu, shape, dtype, layout)[0])


@pytest.mark.parametrize("layouts", [("nchw",), ("channels_last",), ("nchw", "channels_last")], ids="-".join)
@pytest.mark.parametrize(("shape", "dtype"), [((4, 3, 192, 192), BF16), ((2, 3, 401, 599), FP32)], ids=["even", "odd"])
def test_curve_and_ssim(gpu, shape, dtype, layouts):
    image, maps = torch.rand(shape), torch.rand(shape[0], 24, *shape[2:]) * 2 - 1
    case = gpu.Case(shape, dtype, layouts)
    assert_matches_float64(iterative_curve, *gpu.place(case, image, maps))
    assert_matches_float64(ssim, *gpu.place(case, image, 0.8 * image + 0.1 * maps[:, :3]))


def everything(x, alpha, beta):
    looped, *_, depth = trace(x, alpha, beta, 10, 3e-3)
    image = iterative_curve(x[:, :3].sigmoid(), looped.tanh())
    return looped, depth, *plane_statistics(looped), ssim(image, x[:, 3:6].sigmoid())


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
def test_a_captured_graph_follows_new_inputs(gpu, layout):
    inputs = loop_inputs(gpu, (4, 24, 192, 192), BF16, layout)
    _, first_depths, *_ = with_gradients(everything, *inputs)[0]
    graph = torch.cuda.CUDAGraph()
    with torch.cuda.graph(graph):
        captured = with_gradients(everything, *inputs)
    inputs[1].mul_(0.01).sub_(0.99)  # with so little gain, the loop settles at once
    for _ in range(3):
        graph.replay()
    torch.testing.assert_close(captured, with_gradients(everything, *inputs), atol=0, rtol=0)
    assert (captured[0][1] < first_depths).all()


def test_teams_on_two_streams_do_not_wait_for_each_other(gpu):
    inputs = loop_inputs(gpu, (1, 24, 400, 600), BF16, "channels_last")
    expected, streams, results = trace(*inputs, 10), [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for stream in 4 * streams:
        with torch.cuda.stream(stream):
            results.append(trace(*inputs, 10))
    torch.cuda.synchronize()
    torch.testing.assert_close(results, len(results) * [expected], atol=0, rtol=0)


def test_peak_memory_does_not_grow_with_steps(gpu):
    inputs = loop_inputs(gpu, (2, 24, 256, 256), FP32, "channels_last")

    def peak(steps):
        gc.collect()  # what earlier tests left would count towards the first peak only
        torch.cuda.reset_peak_memory_stats()
        with_gradients(partial(trace, steps=steps), *inputs)
        return torch.cuda.max_memory_allocated()

    assert peak(10) - peak(2) < inputs[0].nbytes / 4
    assert peak(60) - peak(20) < inputs[0].nbytes / 4


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
@pytest.mark.parametrize(("shape", "dtype"), [((2, 24, 61, 67), BF16), ((1, 6, 181, 183), FP32)], ids=["wide", "tall"])
def test_small_enough_for_the_sanitizer(gpu, shape, dtype, layout):
    """Every kernel once, with blocks that share planes, and no reference to slow the sanitizer down."""
    outputs, gradients = with_gradients(everything, *loop_inputs(gpu, shape, dtype, layout))
    single = with_gradients(partial(trace, steps=1), *gradients)
    assert all(tensor.isfinite().all() for tensor in (*outputs, *single[0], *single[1]))
