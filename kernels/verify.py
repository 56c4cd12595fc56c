"""Compares a backend's values and gradients with those of the reference in float64."""

from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import Any, NamedTuple

import torch
from einops import rearrange
from torch import Tensor

from . import Stop, image_losses, iterative_curve, norm_affine_trace, plane_statistics, ssim, use_backend
from .area_average.op import area_average
from .channel_gate.op import channel_gate
from .guided_fit.op import guided_fit
from .image_losses.reference import TERMS as LOSS_TERMS
from .levels.op import levels
from .log_brightness.op import log_brightness
from .retouch.op import retouch
from .scene_view.op import scene_view
from .tone.op import local_tone

# The error allowed in an element, as a share of its size plus the root mean square of its tensor.
TOLERANCES = {torch.float32: 3e-4, torch.float16: 2e-3, torch.bfloat16: 1e-2}
_EPS = 1e-5


class Case(NamedTuple):
    op: str  # one of `backends.OPS`
    name: str
    function: Callable[..., Any]
    inputs: dict[str, Tensor]
    undecided: Tensor | None = None  # elements whose gradient rounding decides


def with_gradients(
    function: Callable[..., Any], *inputs: Tensor, left_out: Tensor | None = None
) -> tuple[list[Tensor], list[Tensor]]:
    """The outputs and the gradients, under an upstream gradient that is the same in every dtype and 0 at `left_out`."""
    leaves = [x.detach().requires_grad_() for x in inputs]
    outputs = function(*leaves)
    outputs = outputs if isinstance(outputs, tuple) else (outputs,)
    differentiable = [y for y in outputs if y.requires_grad]
    upstream = []
    for y in differentiable:
        wave = (torch.arange(1, y.numel() + 1, device=y.device).sin() * 64).round().view(y.shape) / 64
        upstream.append(torch.empty_like(y).copy_(wave if left_out is None else wave * ~left_out))
    gradients = torch.autograd.grad(differentiable, leaves, upstream) if differentiable else ()
    return [y.detach() for y in outputs], list(gradients)


def excess(value: Tensor, exact: Tensor) -> Tensor:
    """Each element's error over what its dtype is allowed, so that up to 1 passes. A NaN gives infinity."""
    if not value.is_floating_point():
        return torch.where(value == exact, 0.0, torch.inf)
    limits = torch.finfo(value.dtype)
    smallest_step = limits.smallest_normal * limits.eps
    allowed = TOLERANCES[value.dtype] * (exact.abs() + exact.square().mean().sqrt()) + smallest_step
    return ((value - exact).abs() / allowed).nan_to_num(torch.inf, torch.inf)


def errors(case: Case) -> dict[str, float]:
    """The greatest `excess` of each output and gradient on the current backend."""
    run = partial(with_gradients, case.function, left_out=case.undecided)
    outputs, gradients = run(*case.inputs.values())
    with use_backend("reference"):
        exact_outputs, exact_gradients = run(*(x.double() for x in case.inputs.values()))
    found = {f"output {index}": excess(*pair) for index, pair in enumerate(zip(outputs, exact_outputs, strict=True))}
    for name, value, exact in zip(case.inputs if gradients else (), gradients, exact_gradients, strict=True):
        excused = value.isfinite() & (False if case.undecided is None else case.undecided)
        found[f"gradient of {name}"] = excess(value, exact).masked_fill(excused, 0)
    return {name: float(values.max()) for name, values in found.items()}


def near_relu_corner(x: Tensor, alpha: Tensor, beta: Tensor, steps: int, stop: Stop | None) -> Tensor:
    """The elements that, at some step of the loop, come within float32's rounding error of the ReLU's corner."""
    state, gain, beta = x.double(), alpha.double() + 1, beta.double()
    _, means, variances, depth = norm_affine_trace(state, gain - 1, beta, steps, _EPS, stop)
    near, error = torch.zeros_like(x, dtype=torch.bool), torch.zeros_like(state)
    for step in range(steps):
        mean, var = (rearrange(table[:, step], "n c -> n c 1 1") for table in (means, variances))
        slope = gain * torch.rsqrt(var + _EPS)
        rounding = 4 * torch.finfo(torch.float32).eps * (state.abs() + mean.abs() + var.sqrt())
        error = slope.abs() * (error + rounding)
        state = slope * (state - mean) + beta
        near |= (state.abs() <= error) & rearrange(step < depth, "n -> n 1 1 1")
        state, error = state.relu(), error * (state > -error)
    return near


def loop_case(x: Tensor, alpha: Tensor, beta: Tensor, steps: int, threshold: float | None = None) -> Case:
    stop = None if threshold is None else Stop(x.new_ones(x.shape[1]) / x.shape[1], x.new_zeros(1), threshold, 2)
    name = "one step" if steps == 1 else f"{steps} steps" if stop is None else "early stop"
    loop = partial(norm_affine_trace, steps=steps, eps=_EPS, stop=stop)
    inputs = {"x": x, "alpha": alpha, "beta": beta}
    return Case("norm_affine", name, loop, inputs, near_relu_corner(x, alpha, beta, steps, stop))


def cases(
    shape: Sequence[int], dtype: torch.dtype, layout: torch.memory_format, device: torch.device, steps: int = 10
) -> Iterator[Case]:
    """Every op, on seeded random features of this shape and on three-channel images of the same size."""
    generator = torch.Generator().manual_seed(0)
    images, _, height, width = shape

    def placed(x: Tensor) -> Tensor:
        return x.to(device, dtype).contiguous(memory_format=layout)

    image, noise = torch.rand(2, images, 3, height, width, generator=generator)
    params = 2 * torch.rand(images, 24, height, width, generator=generator) - 1
    yield Case("curve", "8 steps", iterative_curve, {"image": placed(image), "params": placed(params)})
    x, alpha, beta = torch.randn(3, *shape, generator=generator)
    x, alpha, beta = placed(x + x[:, :, :1, :1]), placed(0.3 * alpha), placed(0.5 * beta)
    yield loop_case(x, alpha, beta, 1)
    yield loop_case(x, alpha, beta, steps)
    yield loop_case(x, alpha, beta, steps, threshold=0.5)
    yield Case("plane_statistics", "", plane_statistics, {"x": x})
    weight, bias = torch.randn(shape[1], 2 * shape[1], 1, 1, generator=generator) / shape[1], torch.ones(shape[1])
    gate = {"x": x, "weight": weight.to(device), "bias": bias.to(device)}
    yield Case("channel_gate", "", partial(channel_gate, scale=0.1), gate)
    yield Case("ssim", "", ssim, {"x": placed(image), "y": placed(0.8 * image + 0.2 * noise)})
    if dtype == torch.float32:  # which it widens the others to
        # The target is far from the image, so that no rounding decides the sign of an error.
        target, weights = placed(0.25 * image), dict.fromkeys(LOSS_TERMS, 1.0)
        yield Case("image_losses", "", lambda x: image_losses(x, target.to(x), weights)[0], {"image": placed(image)})
    yield from _exposure_cases(placed, images, height // 2, width // 2, generator)


def _exposure_cases(
    placed: Callable[[Tensor], Tensor], images: int, rows: int, columns: int, generator: torch.Generator
) -> Iterator[Case]:
    """On photos of twice this size. A kernel that gives an input no gradient runs only if that input is detached."""
    noise = torch.rand(images, 3, 2 * rows, 2 * columns, generator=generator)
    photo, light = placed(0.05 + 0.1 * noise + 0.5 * noise**12), placed(-3 * noise[:, :1])
    settings, local = (placed(torch.randn(images, count, 1, 1, generator=generator)) for count in (21, 3))

    def toned(image: Tensor, settings: Tensor, light: Tensor, local: Tensor) -> Tensor:
        return local_tone(image, settings, image.detach()[:, :, :48, :48], light, local)

    def retouched(base: Tensor, correction: Tensor) -> Tensor:
        return retouch(base, correction, base.detach(), 2, 2)

    yield Case("tone", "", toned, {"image": photo, "settings": settings, "light": light, "local": local})
    # In steps of 1/8, so that no rounding decides which side of the minimum a pixel takes.
    correction = torch.randint(-8, 9, (images, 15, rows, columns), generator=generator) / 8
    yield Case("retouch", "", retouched, {"base": placed((8 * noise).round() / 8), "correction": placed(correction)})
    yield Case("area_average", "", lambda x: area_average(x.detach(), 7), {"x": photo})
    yield Case("scene_view", "", lambda x: scene_view(x.detach(), 2), {"overview": photo})
    yield Case("guided_fit", "", lambda x: guided_fit(x.detach(), x.detach(), 1), {"guide": light})
    yield Case("levels", "", lambda x: levels(x.detach()), {"x": photo})
    yield Case("log_brightness", "", lambda x: log_brightness(x.detach()), {"x": photo})
