"""A model made ready to enhance images."""

import warnings
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from copy import copy
from dataclasses import replace
from functools import cache, lru_cache, partial
from pathlib import Path
from typing import Any, Self

import torch
from torch import Tensor, nn

from ..blocks import reparameterize
from ..common.devices import choose_device
from ..common.torch_internals import cpu_computes_in
from ..kernels.tensors import new_map
from ..media.photo import Photo
from ..models.zoo import create_model, shipped_weights
from . import image_types
from .buffers import ImageBuffers
from .runner import Runner
from .sensor_values import rescale_sensor_values
from .settings import DEFAULT_MODEL, EnhancerWarning, check_dtype, check_strength
from .smoothing import StatisticsSmoother

UNTIMED_FRAME_SECONDS = 1 / 30


class Enhancer:
    """Enhances images with a folded copy of `model`: a shipped name, a checkpoint, a hub address or a module.

    Call it with a Pillow image, an array (channels last) or a tensor (channels first) to get the same kind, shape
    and type back, or with a path to get a Pillow image. Pixels are uint8, uint16, or floats in [0, 1].

    Args:
        strength: 0 gives the input's own pixels, 1 the model's result, and more is brighter without new clipping.
        device: by default a GPU if there is one.
        tile: the side of a tile, or 0 to run every image whole. By default it is chosen to bound memory.
        dtype: float32, or bfloat16 or float16 for the model's convolutions. Whole-image statistics stay float32.
            On a CPU the zoo's own blocks stay on their float32 kernels.
    """

    def __init__(
        self,
        model: str | Path | nn.Module = DEFAULT_MODEL,
        strength: float = 1.0,
        device: str | torch.device | None = None,
        tile: int | None = None,
        dtype: str | torch.dtype = "float32",
    ) -> None:
        self.strength = check_strength(strength)
        self.device = choose_device(device)
        self.dtype: torch.dtype = getattr(torch, check_dtype(dtype))
        if self.device.type == "cpu" and not cpu_computes_in(self.dtype):
            message = f"this CPU has no {check_dtype(dtype)} instructions, so the model runs in float32"
            warnings.warn(message, EnhancerWarning, stacklevel=2)
            self.dtype = torch.float32  # emulating them takes 15 times as long, or more
        trained = model if isinstance(model, nn.Module) else create_model(model, pretrained=True)
        self.model = reparameterize(trained).to(self.device, torch.float32)
        self.runner = Runner(self.model, self.device, tile)

    def __call__(self, image: Any) -> Any:
        return image_types.apply(self.process, image, self._rescaled)

    def at(self, strength: float) -> Self:
        """The same loaded model at another strength."""
        other = copy(self)
        other.strength = check_strength(strength)
        return other

    def photo(self, photo: Photo, rescale: bool = True) -> Photo:
        """Enhance every frame of a decoded file. An animation's exposure is kept steady.

        With `rescale`, a sensor's 10- to 14-bit values in a 16-bit file are first scaled to its range.
        """
        if self.strength == 0:
            return photo
        if rescale:
            photo = self._rescaled(photo)
        smoother, frames = StatisticsSmoother(self.runner), []
        for index, frame in enumerate(photo.frames):
            render = None
            if photo.delays:
                render = partial(smoother.render, seconds=photo.delays[index - 1] / 1000 or UNTIMED_FRAME_SECONDS)
            frames.append(image_types.on_frame(partial(self.process, render=render), frame, photo))
        return replace(photo, frames=frames)

    def _rescaled(self, photo: Photo) -> Photo:
        return rescale_sensor_values(photo, self.at(1)) if self.strength else photo

    def process(self, images: Tensor, render: Callable[[ImageBuffers], None] | None = None) -> Tensor:
        """Enhance checked images shaped (N, 1 or 3, H, W), by default each with its own statistics."""
        if self.strength == 0 or not len(images):
            return images.clone()
        render = render or self.runner.render
        result = new_map(images)  # made out here, or the caller could not edit it or use it in autograd
        with self.running():
            count = self.runner.batch_size(*images.shape[2:]) if len(images) > 1 else 1
            for some, part in zip(images.split(count), result.split(count), strict=True):
                render(ImageBuffers(some, part, self.strength, self.device))
        return result

    @contextmanager
    def running(self) -> Iterator[None]:
        """The modes that the model runs in, on this thread: no autograd, and this enhancer's dtype."""
        lowered = self.dtype != torch.float32
        with torch.inference_mode(), torch.autocast(self.device.type, self.dtype if lowered else None, lowered):
            yield


def enhance(
    image: Any,
    model: str | Path | nn.Module = DEFAULT_MODEL,
    strength: float = 1.0,
    device: str | torch.device | None = None,
    dtype: str | torch.dtype = "float32",
) -> Any:
    """Brighten a path, Pillow image, array or tensor; see `Enhancer`. A shipped model is loaded only once."""
    if isinstance(model, str) and model in _shipped_names():
        return _shipped(model, choose_device(device), dtype).at(strength)(image)
    return Enhancer(model, strength, device, dtype=dtype)(image)


_shipped_names = cache(shipped_weights)  # it lists a folder


@lru_cache(maxsize=8)
def _shipped(name: str, device: torch.device, dtype: str | torch.dtype) -> Enhancer:
    return Enhancer(name, device=device, dtype=dtype)
