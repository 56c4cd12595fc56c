import numpy as np
import pytest
import torch
from skimage import data

import lowlight
from lowlight.blocks import whole_image

AUTOMATIC_GAIN = """
nodes:
  gain: {block: test_automatic_gain}
"""


@lowlight.register_block("test_automatic_gain")
class AutomaticGain(lowlight.Block):
    """A user's block. It tints, so that keeping grey photos grey takes work."""

    def __init__(self, in_channels: int) -> None:
        super().__init__(in_channels, reach=0)
        self.target = torch.nn.Parameter(torch.tensor([0.45, 0.4, 0.3]))

    def forward(self, x):
        mean = whole_image().summary(x).mean.mean(1, keepdim=True)
        return x * self.target[:, None, None] / (mean + 1e-3)


@pytest.fixture(scope="session")
def gain_model(tmp_path_factory):
    recipe = tmp_path_factory.mktemp("gain") / "gain.yaml"
    recipe.write_text(AUTOMATIC_GAIN)
    return lowlight.create_model(recipe)


@pytest.fixture(scope="session")
def checkpoint(gain_model, tmp_path_factory):
    path = tmp_path_factory.mktemp("gain") / "gain.safetensors"
    lowlight.save_checkpoint(gain_model, path)
    return path


@pytest.fixture(scope="session")
def dark():
    """A public-domain photo (NASA), underexposed and noisy."""
    noise = np.random.default_rng(0).normal(0, 1.5, (512, 512, 3))
    return (data.astronaut() * 0.12 + noise).clip(0, 255).round().astype(np.uint8)
