"""The convolutional part of an ImageNet VGG, frozen and cut after the last layer that is asked for."""

import logging
from collections.abc import Collection, Iterator
from pathlib import Path

import torch
from einops import rearrange
from safetensors import SafetensorError, safe_open
from torch import Tensor, nn

from ..common.errors import LowlightError, require, unknown
from ..common.hub import download
from ..common.torch_internals import runs_forward_of
from ..fastpath.dense_conv import dense_conv
from ..fastpath.native import is_eager_cpu
from ..fastpath.nhwc_conv import suits_winograd

WIDTHS = (64, 128, 256, 512, 512)
DEPTHS = {"vgg16": (2, 2, 3, 3, 3), "vgg19": (2, 2, 4, 4, 4)}


def layer_names(network: str) -> Iterator[str]:
    """conv1_1, relu1_1, ... pool5. A layer's position is its index in the `features` of torchvision and timm."""
    for stage, depth in enumerate(DEPTHS[network], 1):
        for index in range(1, depth + 1):
            yield from (f"conv{stage}_{index}", f"relu{stage}_{index}")
        yield f"pool{stage}"


class VGGFeatures(nn.Module):
    """Maps sRGB in [0, 1] to {layer: activations}. `weights` is a safetensors file; by default timm's, from the hub."""

    mean: Tensor
    deviation: Tensor

    def __init__(self, network: str, layers: Collection[str], weights: str | None = None) -> None:
        super().__init__()
        names = list(layer_names(network))
        if not layers:
            raise LowlightError("layers must name at least one layer")
        for layer in layers:
            if layer not in names:
                raise LowlightError(unknown(f"{network} layer", layer, names))
        self.wanted = set(layers)
        self.names = names[: max(map(names.index, layers)) + 1]
        self.features = nn.Sequential()
        channels = 3
        for name in self.names:
            if name.startswith("conv"):
                width = WIDTHS[int(name[4]) - 1]
                # On the meta device, so that building the loss draws nothing from the run's random numbers.
                self.features.append(nn.Conv2d(channels, width, 3, padding=1, device="meta"))
                channels = width
            else:
                self.features.append(nn.ReLU() if name.startswith("relu") else nn.MaxPool2d(2, ceil_mode=True))
        self._load(network, Path(weights).expanduser() if weights else _download(network))
        self.requires_grad_(False)
        for name, values in (("mean", [0.485, 0.456, 0.406]), ("deviation", [0.229, 0.224, 0.225])):
            self.register_buffer(name, rearrange(torch.tensor(values), "c -> c 1 1"), persistent=False)

    def forward(self, image: Tensor) -> dict[str, Tensor]:
        x = ((image.to(self.mean.dtype) - self.mean) / self.deviation).contiguous(memory_format=torch.channels_last)
        found = {}
        layers = iter(zip(self.names, self.features, strict=True))
        for name, layer in layers:
            with_relu = name not in self.wanted  # a convolution that is not wanted is never the last layer
            if (fast := _by_fast_path(layer, x, "relu" if with_relu else "none")) is None:
                x = layer(x)
            else:
                x, name = fast, next(layers)[0] if with_relu else name
            if name in self.wanted:
                found[name] = x
        return found

    def _load(self, network: str, path: Path) -> None:
        if not path.is_file():
            raise LowlightError(f"{path}: no such file of {network} weights")
        try:
            with safe_open(path, "pt") as file:
                state = {key: file.get_tensor(key).float() for key in self.state_dict()}
            self.load_state_dict(state, assign=True)
        except (SafetensorError, RuntimeError) as error:
            raise LowlightError(
                f"{path} is not a safetensors file of {network} with torchvision's names: {error}"
            ) from error
        for parameter in self.parameters():
            if parameter.ndim == 4:
                parameter.data = parameter.data.contiguous(memory_format=torch.channels_last)


def _by_fast_path(layer: nn.Module, x: Tensor, activation: str) -> Tensor | None:
    if not (isinstance(layer, nn.Conv2d) and is_eager_cpu(x, layer.weight) and runs_forward_of(layer, nn.Conv2d)):
        return None
    assert layer.bias is not None
    return dense_conv(x, layer.weight, layer.bias, activation, 0.0) if suits_winograd(x, layer.weight) else None


def _download(network: str) -> Path:
    repository = f"timm/{network}.tv_in1k"
    try:
        if not require("huggingface_hub", "hub").try_to_load_from_cache(repository, "model.safetensors"):
            logging.getLogger(__name__).warning(
                "the perceptual loss downloads %s (0.6 GB) from the Hugging Face hub, once; "
                "train.losses.perceptual=0 trains without it",
                repository,
            )
        return download(repository)
    except LowlightError as error:
        raise LowlightError(
            f"{error}; give the perceptual loss a safetensors file as `weights`, or another `network`"
        ) from error
