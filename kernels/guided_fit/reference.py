"""The fit of the guided filter (He and Sun, 2015) in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..tensors import as_output, widened


def guided_fit(guide: Tensor, target: Tensor, radius: int, eps: float) -> Tensor:
    def box_mean(x: Tensor) -> Tensor:
        return F.avg_pool2d(x, 2 * radius + 1, 1, radius)

    x, y, channels = widened(guide), widened(target), target.shape[1]
    # The share of each box that is inside the map. OpenCV's dnn ignores `count_include_pad=False`.
    inside = box_mean(torch.ones_like(x))
    means = box_mean(torch.cat([x, x * x, y, x * y], 1)) / inside
    mean_x, mean_square, mean_y, mean_product = means.split([1, 1, channels, channels], 1)
    a = (mean_product - mean_x * mean_y) / (mean_square - mean_x * mean_x + eps)
    return as_output(box_mean(torch.cat([a, mean_y - a * mean_x], 1)) / inside, target)
