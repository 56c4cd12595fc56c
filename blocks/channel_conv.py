import torch
import torch.nn.functional as F
from einops import rearrange
from torch import Tensor, nn

from .checks import odd


class ChannelConv(nn.Module):
    """A 1-D convolution along the channels of pooled features (ECA-Net): (N, C, 1, 1) to (heads, N, C, 1, 1)."""

    def __init__(self, kernel: int = 3, heads: int = 1) -> None:
        super().__init__()
        bound = odd(kernel) ** -0.5
        self.weight = nn.Parameter(torch.empty(heads, 1, kernel).uniform_(-bound, bound))

    def forward(self, pooled: Tensor) -> Tensor:
        return channel_conv(pooled, self.weight)


def channel_conv(pooled: Tensor, weight: Tensor) -> Tensor:
    row = rearrange(pooled.to(weight.dtype), "n c 1 1 -> n 1 c")
    with torch.autocast(pooled.device.type, enabled=False):  # casting would cost more than the convolution
        scores = F.conv1d(row, weight, padding=weight.shape[2] // 2)
    return rearrange(scores, "n heads c -> heads n c 1 1")
