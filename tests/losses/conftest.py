import pytest
import torch
from safetensors.torch import save_file

# torchvision's index of each convolution in VGG16's first three stages, and its width.
CONVOLUTIONS = {0: 64, 2: 64, 5: 128, 7: 128, 10: 256, 12: 256, 14: 256}


@pytest.fixture(scope="session")
def vgg_file(tmp_path_factory):
    """Random weights for VGG16 up to conv3_3."""
    torch.manual_seed(0)
    state, channels = {}, 3
    for index, width in CONVOLUTIONS.items():
        state[f"features.{index}.weight"] = torch.nn.init.kaiming_normal_(torch.empty(width, channels, 3, 3))
        state[f"features.{index}.bias"] = 0.1 * torch.randn(width)
        channels = width
    path = tmp_path_factory.mktemp("vgg") / "vgg16.safetensors"
    save_file(state, path)
    return str(path)
