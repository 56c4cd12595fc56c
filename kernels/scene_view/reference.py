"""The scene view in plain PyTorch."""

import torch
import torch.nn.functional as F
from torch import Tensor

from ..exposure import ramp
from ..tensors import widened

# A cell is black below a quarter of an 8-bit level plus this share of the mean level.
BLACK_SHARE = 0.012
# Bright details narrower than this many cells may be a caption.
CAPTION_CELLS = 5
# Captions cover less of the frame than this. More bright detail is the scene's own, such as sky between leaves.
CAPTION_SHARE = (0.035, 0.07)


def scene_view(overview: Tensor, factor: int) -> Tensor:
    view = widened(overview)
    coarse = F.avg_pool2d(view, factor)
    level = coarse.amax(1, keepdim=True)
    black = 0.25 / 255 + BLACK_SHARE * level.mean((2, 3), keepdim=True).clamp(min=0)
    surround = _dilated(-_dilated(-level, CAPTION_CELLS), CAPTION_CELLS)  # a morphological opening
    caption = ramp(level - 2 * surround, 0.04, 0.1)
    caption = caption * (1 - ramp(caption.mean((2, 3), keepdim=True), *CAPTION_SHARE))
    ignored = _dilated(torch.maximum(1 - ramp(level, black, 2 * black), caption), 3)
    weight = 1 - 0.999 * ignored  # never 0, so that an all-black view has a mean

    colour = (weight * coarse).mean((2, 3), keepdim=True) / weight.mean((2, 3), keepdim=True)
    ignored = F.interpolate(ignored, scale_factor=factor)
    filled, weight = torch.lerp(view, colour, ignored), 1 - 0.999 * ignored
    with torch.autocast(overview.device.type, enabled=False):
        rows = _resampling(weight.amax(3, keepdim=True).transpose(2, 3), coarse.shape[2])
        columns = _resampling(weight.amax(2, keepdim=True), coarse.shape[3]).transpose(2, 3)
        return (rows @ filled @ columns).to(overview.dtype)


def _dilated(x: Tensor, side: int) -> Tensor:
    return F.max_pool2d(x, side, 1, side // 2)


def _resampling(widths: Tensor, cells: int) -> Tensor:
    """From (N, 1, 1, old) widths, the (N, 1, cells, old) shares that each old cell has in each of equal new ones."""
    widths = cells * widths / widths.sum(3, keepdim=True)
    old = torch.arange(widths.shape[3], device=widths.device, dtype=widths.dtype)
    ends = widths @ (old[:, None] <= old).to(widths.dtype)  # a cumulative sum that every runtime has
    starts = old[:cells, None]
    return (ends - starts).clamp(0, 1) - (ends - widths - starts).clamp(0, 1)
