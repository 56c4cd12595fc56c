"""JPEG's losses on a batch of tensors, on any device: 4:2:0 chroma and quantised 8x8 cosine transforms."""

import math

import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from ..kernels.exposure import luma

# ITU-T T.81, tables K.1 and K.2.
_LUMA_STEPS = [
    [16, 11, 10, 16, 24, 40, 51, 61],
    [12, 12, 14, 19, 26, 58, 60, 55],
    [14, 13, 16, 24, 40, 57, 69, 56],
    [14, 17, 22, 29, 51, 87, 80, 62],
    [18, 22, 37, 56, 68, 109, 103, 77],
    [24, 35, 55, 64, 81, 104, 113, 92],
    [49, 64, 78, 87, 103, 121, 120, 101],
    [72, 92, 95, 98, 112, 100, 103, 99],
]
_CHROMA_CORNER = [[17, 18, 24, 47], [18, 21, 26, 66], [24, 26, 56, 99], [47, 66, 99, 99]]


class Jpeg(nn.Module):
    cosines: Tensor
    luma_steps: Tensor
    chroma_steps: Tensor

    def __init__(self) -> None:
        super().__init__()
        order = torch.arange(8.0)
        basis = torch.cos((order + 0.5) * order[:, None] * math.pi / 8) / 2
        basis[0] /= math.sqrt(2)
        self.register_buffer("cosines", torch.kron(basis, basis))
        self.register_buffer("luma_steps", torch.tensor(_LUMA_STEPS).flatten())
        self.register_buffer("chroma_steps", F.pad(torch.tensor(_CHROMA_CORNER), (0, 4, 0, 4), value=99).flatten())

    def forward(self, rgb: Tensor, quality: Tensor) -> Tensor:
        """`quality` is (N, 1, 1, 1), on libjpeg's scale of 1 to 100."""
        height, width = rgb.shape[2:]
        rgb = F.pad(rgb, (0, -width % 16, 0, -height % 16), mode="replicate") * 255
        coarseness = torch.where(quality < 50, 50 / quality, 2 - quality / 50)
        grey = luma(rgb)
        chroma = F.avg_pool2d(torch.cat([(rgb[:, 2:] - grey) / 1.772, (rgb[:, :1] - grey) / 1.402], 1), 2)
        grey = self._quantised(grey - 128, self.luma_steps * coarseness) + 128
        chroma = self._quantised(chroma, self.chroma_steps * coarseness)
        blue, red = F.interpolate(chroma, scale_factor=2, mode="bilinear").split(1, 1)
        rgb = grey + torch.cat([1.402 * red, -0.344136 * blue - 0.714136 * red, 1.772 * blue], 1)
        return rgb[:, :, :height, :width].round().clamp(0, 255) / 255

    def _quantised(self, planes: Tensor, steps: Tensor) -> Tensor:
        steps = steps.round().clamp(1, 255)
        spectrum = rearrange(planes, "n c (h i) (w j) -> n c (h w) (i j)", i=8, j=8) @ self.cosines.T
        cells = ((spectrum / steps).round() * steps) @ self.cosines
        return rearrange(cells, "n c (h w) (i j) -> n c (h i) (w j)", h=planes.shape[2] // 8, i=8)
