"""The curve in CUDA C++ (csrc/curve.cu)."""

from functools import lru_cache
from typing import Any

import torch
from torch import Tensor

from ..cuda_common import channels_inner, cuda, cut_by_elements, stream, with_even_rows
from ..native import view

ELEMENTS = 4  # for each thread
_STAGE_BYTES = 48 * 1024


def forward(image: Tensor, params: Tensor, out: Tensor) -> None:
    image, params = with_even_rows(image, params)
    cuda.curve_forward(stream(out), *_plan(image, params), view(image), view(params), view(out))


def backward(grad: Tensor, image: Tensor, params: Tensor, grad_image: Tensor, grad_params: Tensor) -> None:
    grad, image, params = with_even_rows(grad, image, params)
    maps = grad, image, params, grad_image, grad_params
    cuda.curve_backward(stream(image), *_plan(image, params, grad_params), *map(view, maps))


def _plan(image: Tensor, *params: Tensor) -> tuple[Any, bool]:
    """The cut, and whether the parameters (and their gradient) pass through shared memory."""
    blocks = _cut(image.shape, channels_inner(params[0]))
    pixel_bytes = params[0].shape[1] * image.element_size()
    fits = blocks.groups == 1 and blocks.span * pixel_bytes <= _STAGE_BYTES
    return blocks, fits and all(_pixels_are_packed(tensor) for tensor in params)


def _pixels_are_packed(params: Tensor) -> bool:
    return params.stride(1) == 1 and params.stride(3 if params.shape[3] > 1 else 2) == params.shape[1]


@lru_cache(maxsize=256)
def _cut(shape: torch.Size, inner: bool) -> Any:
    return cut_by_elements(shape, inner, ELEMENTS)
