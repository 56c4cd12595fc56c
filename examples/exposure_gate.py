import torch
from torch import Tensor, nn

import lowlight
from lowlight.blocks import whole_image


@lowlight.register_block("exposure_gate")
class ExposureGate(lowlight.Block):
    """Scales each feature by a factor between 0 and 2, chosen from the photo's mean colour."""

    def __init__(self, in_channels: tuple[int, int], hidden: int = 16) -> None:
        features, colours = in_channels
        super().__init__(out_channels=features, reach=0)
        self.gate = nn.Sequential(nn.Conv2d(colours, hidden, 1), nn.ReLU(), nn.Conv2d(hidden, features, 1))

    def forward(self, features: Tensor, photo: Tensor) -> Tensor:
        exposure = torch.log(whole_image().summary(photo).mean + 0.01).to(features.dtype)
        return features * 2 * torch.sigmoid(self.gate(exposure))
