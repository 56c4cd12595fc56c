"""Runs each kernel test on every backend that this machine has.

Without a GPU, Triton runs in its interpreter, and the CUDA kernels in the emulator.
"""

import re
import runpy
import shutil
import sys
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import cache
from importlib import import_module
from pathlib import Path
from unittest.mock import patch

import pytest
import torch
from hypothesis import HealthCheck, given, settings
from hypothesis import strategies as st

from lowlight.kernels import backends, memory, use_backend
from lowlight.kernels.backends import why_unavailable

GPU = torch.cuda.is_available()

# The error allowed in a tensor, as a share of its largest value. Half types are rounded once, on the way out.
TOLERANCES = {torch.float32: 3e-5, torch.float16: 1.5e-3, torch.bfloat16: 1e-2}
# The most that is added where the float32 reference is itself further off: a share, and a floor for what cancels.
ROUNDING_SHARE, ROUNDING_FLOOR = 1e-3, 1e-5


def _cropped(x, layout):
    height, width = x.shape[2:]
    whole = x.new_full((*x.shape[:2], height + 2, width + 3), torch.nan).contiguous(memory_format=layout)
    return whole[:, :, 1 : height + 1, 1 : width + 1].copy_(x)


def _channel_slice(x):
    whole = torch.cat([x.new_full(x.shape, torch.nan)[:, :1], x], 1)
    return whole.contiguous(memory_format=torch.channels_last)[:, 1:]


# Each gives a tensor other strides. The gaps hold NaN, so reading one shows. The last two also change the values.
LAYOUTS = {
    "nchw": lambda x: x.contiguous(),
    "channels_last": lambda x: x.contiguous(memory_format=torch.channels_last),
    "transposed": lambda x: x.mT.contiguous().mT,
    "channels_first": lambda x: x.transpose(0, 1).contiguous().transpose(0, 1),
    "cropped": lambda x: _cropped(x, torch.contiguous_format),
    "cropped_channels_last": lambda x: _cropped(x, torch.channels_last),
    "channel_slice": _channel_slice,
    "every_other": lambda x: torch.stack([x, torch.full_like(x, torch.nan)], -1)[..., 0],
    "misaligned": lambda x: torch.cat([x.new_full((1,), torch.nan), x.flatten()])[1:].view(x.shape),
    "expanded_batch": lambda x: x[:1].expand(x.shape),
    "expanded_rows": lambda x: x[:, :, :1].expand(x.shape),
}


@cache
def _emulator():
    return runpy.run_path(str(Path(__file__).with_name("emulator") / "build.py"))["load"]()


@contextmanager
def _emulated_cuda():
    """Offers the CUDA backend for CPU tensors, on what looks like a T4 with four multiprocessors."""
    with ExitStack() as stack:
        for change in (
            patch("lowlight.kernels.native.extension.cuda", _emulator(), create=True),
            patch("lowlight.kernels.native.current_cuda_stream", lambda _: 0),
            patch("torch.cuda.current_device", lambda: 0),
            patch.object(
                import_module("lowlight.kernels.norm_affine.cuda"), "device_limits", lambda _: DeviceLimits(4, 65536)
            ),
            patch.dict(backends._CANDIDATES, {("cuda", "cpu"): ("cuda",)}),
            patch.object(backends, "why_unavailable", lambda name: None if name == "cuda" else why_unavailable(name)),
        ):
            stack.enter_context(change)
        stack.callback(backends.candidates.cache_clear)
        backends.candidates.cache_clear()
        yield


@dataclass(frozen=True)
class Case:
    shape: tuple[int, ...]
    dtype: torch.dtype = torch.float32
    layouts: tuple[str, ...] = ("nchw",)  # of the arguments, in turn
    seed: int = 0


@dataclass(frozen=True)
class Target:
    backend: str
    device: str
    instruction_set: str | None = None

    Case = Case

    def __str__(self):
        place = "interpreter" if self.interpreted else "emulator" if self.emulated else self.device
        return f"{self.backend}-{self.instruction_set or place}"

    @property
    def interpreted(self):
        return (self.backend, self.device) == ("triton", "cpu")

    @property
    def emulated(self):
        return (self.backend, self.device) == ("cuda", "cpu")

    def affordable(self, shape):
        """The shape, cut down for the interpreter, which takes a tenth of a second for each tile."""
        if not self.interpreted:
            return shape
        batch, channels, height, width = shape
        return min(batch, 2), min(channels, 3 if batch == 1 else 2), min(height, 19), min(width, 37)

    @contextmanager
    def active(self):
        with ExitStack() as stack:
            if self.instruction_set:
                stack.callback(extension.cpu.use_instruction_set, extension.cpu.instruction_set())
                extension.cpu.use_instruction_set(self.instruction_set)
            if self.emulated:
                stack.enter_context(_emulated_cuda())
            stack.enter_context(use_backend(self.backend))
            yield self

    def for_cases(self, check, smallest=1, interpreted_examples=6, **strategies):
        """Call `check(case, **drawn)` over shapes, strides and dtypes."""
        examples, longest = (interpreted_examples, 14) if self.interpreted else (12 if self.emulated else 40, 45)
        if str(self) == "triton-cuda":  # a new dtype or kind of tile is compiled anew
            examples = 10
        sides = st.integers(smallest, smallest + longest)
        shapes = st.tuples(st.integers(1, 3), st.sampled_from([3, 1, 2, 4, 5, 16, 24]), sides, sides)
        shapes = shapes.map(self.affordable)
        layouts = st.sampled_from(list(LAYOUTS))
        layouts = st.tuples(layouts) | st.tuples(layouts, layouts, layouts, layouts)
        cases = st.builds(Case, shapes, st.sampled_from(list(TOLERANCES)), layouts, st.integers(0, 2**31))
        options = {"deadline": None, "derandomize": True, "suppress_health_check": list(HealthCheck)}
        settings(max_examples=examples, **options)(given(case=cases, **strategies)(check))()

    def place(self, case, *tensors, first=0):
        """The tensors on this device, with the case's dtype and strides."""
        layouts = (case.layouts[index % len(case.layouts)] for index in range(first, first + len(tensors)))
        return [LAYOUTS[layout](x.to(self.device, case.dtype)) for x, layout in zip(tensors, layouts, strict=True)]

    def assert_matches_float64(self, function, case, upstream=None, atol=1e-7, **inputs):
        """Compare the values of `function` and each of its gradients with those of the reference in float64."""

        def evaluate(tensors, grads=None):
            leaves = [x.detach().requires_grad_() for x in tensors]
            outputs = function(*leaves)
            outputs = outputs if isinstance(outputs, tuple) else (outputs,)
            grads = grads or [(upstream or random_grad)(output) for output in outputs]
            gradients = torch.autograd.grad(outputs, leaves, [g.to(y) for g, y in zip(grads, outputs, strict=True)])
            named = {f"output {index}": output.detach() for index, output in enumerate(outputs)}
            return named | {f"gradient of {name}": g for name, g in zip(inputs, gradients, strict=True)}, grads

        def random_grad(output):
            grad = torch.randn(output.shape)
            return self.place(case, grad, first=len(inputs))[0] if grad.ndim == 4 else grad.to(case.dtype)

        actual, grads = evaluate(inputs.values())
        with use_backend("reference"):
            exact, _ = evaluate([x.double() for x in inputs.values()], grads)
            single, _ = evaluate([x.float().cpu().to(x.device) for x in inputs.values()], grads)
        for name, value in actual.items():
            assert value.shape == exact[name].shape, name
            # Some inputs, such as a plane of two pixels, are too much for float32 however it is used.
            rounding, size = (single[name] - exact[name]).abs().max(), exact[name].abs().max()
            allowed = TOLERANCES[value.dtype] * size + min(8 * rounding, ROUNDING_SHARE * size + ROUNDING_FLOOR) + atol
            representable = exact[name].abs() < 0.99 * torch.finfo(value.dtype).max
            error = torch.where(representable, value - exact[name], 0).abs().max()
            assert exact[name].isfinite().all(), name
            assert error <= allowed, f"{name} is off by {error:.3g}; {allowed:.3g} is allowed"


TARGETS = []
if not why_unavailable("cpu"):
    from lowlight.kernels.cuda_common import DeviceLimits
    from lowlight.kernels.native import extension

    TARGETS += [Target("cpu", "cpu", name) for name in reversed(extension.cpu.instruction_sets())]
TARGETS += [Target(name, "cuda" if GPU else "cpu") for name in ("triton", "cuda") if not why_unavailable(name)]
if not GPU and not why_unavailable("cpu") and sys.platform == "linux" and shutil.which("g++"):
    TARGETS.append(Target("cuda", "cpu"))
FUSED = [target for target in TARGETS if target.backend != "cpu" or target is TARGETS[0]]
FULL_SPEED = [target for target in FUSED if not target.interpreted and not target.emulated]


def pytest_configure(config):
    config.addinivalue_line("markers", "huge: takes over 2^31 elements; runs if LOWLIGHT_TEST_HUGE is set")


def pytest_collection_modifyitems(items):
    """The CUDA backend has no kernels for these ops."""
    files = ("test_ssim.py", "test_plane_statistics.py", "test_tone.py", "test_retouch.py", "test_views.py")
    files += ("test_image_losses.py", "test_channel_gate.py")
    items[:] = [
        item for item in items if item.path.name not in files or not re.search(r"cuda-(cuda|emulator)", item.name)
    ]


@pytest.fixture(autouse=True)
def _fresh():
    torch.manual_seed(0)
    yield
    torch.cuda.empty_cache()  # other workers share the GPU


@pytest.fixture
def poisoned(monkeypatch):
    """Fills fresh buffers with NaN, so that an element which no kernel writes cannot pass by luck."""

    def poisoning(allocate):
        def allocate_poisoned(*arguments, **options):
            fresh = allocate(*arguments, **options)
            if isinstance(fresh, torch.UntypedStorage):
                return fresh.fill_(0xFF)
            if type(fresh) is torch.Tensor and fresh.dtype in (*TOLERANCES, torch.int32):
                fresh.detach().fill_(torch.nan if fresh.is_floating_point() else -1)
            return fresh

        return allocate_poisoned

    for owner, name in [(torch, "empty"), (torch, "empty_like"), (torch.Tensor, "new_empty"), (memory, "storage")]:
        monkeypatch.setattr(owner, name, poisoning(getattr(owner, name)))


@pytest.fixture(params=TARGETS, ids=str)
def target(request, poisoned):
    """Each fused backend, the CPU's once for each instruction set."""
    with request.param.active():
        yield request.param


@pytest.fixture(params=[Target("reference", "cpu"), *FUSED], ids=str)
def any_target(request, poisoned):
    """The reference too."""
    with request.param.active():
        yield request.param


@pytest.fixture(params=FULL_SPEED, ids=str)
def plain_target(request):
    """Each backend that runs at full speed, for tests of the layer above the kernels. Leaves torch unpatched."""
    with request.param.active():
        yield request.param


@pytest.fixture(params=[Target("reference", "cpu"), *FULL_SPEED], ids=str)
def quick_target(request, poisoned):
    """As `any_target`, without the interpreter and the emulator."""
    with request.param.active():
        yield request.param


@pytest.fixture(params=[target for target in TARGETS if target.backend != "cpu"], ids=str)
def gpu(request, poisoned):
    """Each GPU backend, or what stands in for it."""
    with request.param.active():
        yield request.param


@pytest.fixture
def layouts():
    return list(LAYOUTS.values())


@pytest.fixture
def threads():
    """Sets torch's thread count for one test."""
    before = torch.get_num_threads()
    yield torch.set_num_threads
    torch.set_num_threads(before)
