"""The GPU backends at sizes that fill a GPU, where blocks share planes and races would show.

The emulator takes the same cases at a smaller size, which fills its four multiprocessors.
"""

import gc
from functools import partial
from itertools import accumulate

import pytest
import torch

from lowlight.kernels import (
    Stop,
    image_losses,
    iterative_curve,
    norm_affine_loop,
    norm_affine_trace,
    plane_statistics,
    ssim,
)
from lowlight.kernels.channel_gate.op import channel_gate
from lowlight.kernels.image_losses.reference import TERMS
from lowlight.kernels.verify import Case, errors, loop_case, with_gradients

needs_gpu = pytest.mark.skipif(not torch.cuda.is_available(), reason="needs a GPU")

BF16, FP16, FP32 = torch.bfloat16, torch.float16, torch.float32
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


def fitted(gpu, shape):
    if gpu.interpreted:
        pytest.skip("too slow to interpret")
    images, channels, height, width = shape
    return (min(images, 2), channels, max(height // 12, 11), max(width // 12, 11)) if gpu.emulated else shape


def assert_matches_float64_and_repeats(case):
    found = errors(case)
    assert max(found.values()) <= 1, found
    first, second = (with_gradients(case.function, *case.inputs.values()) for _ in range(2))
    torch.testing.assert_close(first, second, atol=0, rtol=0)


def loop_inputs(gpu, shape, dtype, layout):
    shape = fitted(gpu, shape)
    noise = torch.randn(3, *shape, device=gpu.device)
    x = noise[0] + torch.randn(*shape[:2], 1, 1, device=gpu.device)
    return gpu.place(gpu.Case(shape, dtype, (layout,)), x, 0.3 * noise[1], 0.5 * noise[2])


def trace(x, alpha, beta, steps, threshold=None):
    stop = threshold and Stop(x.new_ones(x.shape[1]) / x.shape[1], x.new_zeros(1), threshold, 2)
    return tuple(norm_affine_trace(x, alpha, beta, steps, stop=stop))


@every_case
@pytest.mark.parametrize(("steps", "threshold"), [(10, None), (1, None), (10, 0.5), (13, 1e-30)])
def test_loop(gpu, shape, dtype, layout, steps, threshold):
    case = loop_case(*loop_inputs(gpu, shape, dtype, layout), steps, threshold)
    assert case.undecided.sum() <= 3 + 2e-4 * case.undecided.numel()
    assert_matches_float64_and_repeats(case)


@every_case
def test_plane_statistics(gpu, shape, dtype, layout):
    if gpu.backend == "cuda":
        pytest.skip("it runs on Triton")
    x = loop_inputs(gpu, shape, dtype, layout)[0]
    assert_matches_float64_and_repeats(Case("plane_statistics", "", plane_statistics, {"x": x}))


@pytest.mark.parametrize("layouts", [("nchw",), ("channels_last",), ("nchw", "channels_last")], ids="-".join)
@pytest.mark.parametrize(("shape", "dtype"), [((4, 3, 192, 192), BF16), ((2, 3, 401, 599), FP32)], ids=["even", "odd"])
def test_curve_and_losses(gpu, shape, dtype, layouts):
    shape = fitted(gpu, shape)
    image, params = torch.rand(shape), torch.rand(shape[0], 24, *shape[2:]) * 2 - 1
    case = gpu.Case(shape, dtype, layouts)
    x, y, params = *gpu.place(case, image, 0.8 * image + 0.1 * params[:, :3]), *gpu.place(case, params, first=1)
    assert_matches_float64_and_repeats(Case("curve", "", iterative_curve, {"image": x, "params": params}))
    if gpu.backend == "triton":
        assert_matches_float64_and_repeats(Case("ssim", "", ssim, {"x": x, "y": y}))
        assert_matches_float64_and_repeats(Case("image_losses", "", lambda x: all_losses(x, x.detach() / 4), {"x": x}))


def all_losses(image, target):
    return image_losses(image, target, dict.fromkeys(TERMS, 1.0))[0]


def everything(x, alpha, beta):
    looped, *_, depth = trace(x, alpha, beta, 10, 3e-3)
    image = iterative_curve(x[:, :3].sigmoid(), looped.tanh())
    target = x[:, 3:6].sigmoid()
    gated = channel_gate(x, x.new_ones(x.shape[1], 2 * x.shape[1], 1, 1), x.new_ones(x.shape[1]), 0.01)
    return looped, depth, *plane_statistics(looped), ssim(image, target), all_losses(image, target), gated


@needs_gpu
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


@needs_gpu
def test_teams_on_two_streams_do_not_wait_for_each_other(gpu):
    inputs = loop_inputs(gpu, (1, 24, 400, 600), BF16, "channels_last")
    expected, streams, results = trace(*inputs, 10), [torch.cuda.Stream(), torch.cuda.Stream()], []
    torch.cuda.synchronize()
    for stream in 4 * streams:
        with torch.cuda.stream(stream):
            results.append(trace(*inputs, 10))
    torch.cuda.synchronize()
    torch.testing.assert_close(results, len(results) * [expected], atol=0, rtol=0)


def peak_bytes(device, work):
    """The most memory that `work` holds at once."""
    gc.collect()
    if device == "cuda":
        torch.cuda.reset_peak_memory_stats()
        before = torch.cuda.memory_stats()["requested_bytes.all.current"]
        work()
        return torch.cuda.memory_stats()["requested_bytes.all.peak"] - before
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU], profile_memory=True) as profile:
        work()
    events = sorted(profile.profiler.kineto_results.events(), key=lambda event: event.start_ns())
    return max(accumulate(event.nbytes() for event in events))


def test_peak_memory_does_not_grow_with_steps(gpu):
    inputs = [x.requires_grad_() for x in loop_inputs(gpu, (1, 24, 384, 384), FP32, "channels_last")]

    def peak(steps):
        return peak_bytes(gpu.device, lambda: torch.autograd.grad(norm_affine_loop(*inputs, steps), inputs, inputs[0]))

    assert peak(10) - peak(2) < inputs[0].nbytes / 4
    assert peak(40) - peak(20) < inputs[0].nbytes / 4


@pytest.mark.parametrize("layout", ["nchw", "channels_last"])
@pytest.mark.parametrize(("shape", "dtype"), [((2, 24, 61, 67), BF16), ((1, 6, 181, 183), FP32)], ids=["wide", "tall"])
def test_small_enough_for_the_sanitizer(gpu, shape, dtype, layout):
    """Every kernel once, with blocks that share planes, and no reference to slow the sanitizer down."""
    outputs, gradients = with_gradients(everything, *loop_inputs(gpu, shape, dtype, layout))
    single = with_gradients(partial(trace, steps=1), *gradients)
    assert all(tensor.isfinite().all() for tensor in (*outputs, *single[0], *single[1]))
