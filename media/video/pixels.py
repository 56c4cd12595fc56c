"""Between a frame's planes of integers and RGB floats.

This is done by `kernels.yuv`, on the model's device. swscale's quick paths round downwards, which brightening would
magnify into a tint, and its exact ones are slower and round to whole RGB levels.
"""

import re
from functools import lru_cache
from typing import cast

import av
import numpy as np
import torch
from av.video.reformatter import ColorRange, Interpolation, VideoReformatter
from torch import Tensor

from ...common.errors import LowlightError
from ...kernels.yuv.op import rgb_to_yuv, yuv_to_rgb
from ...kernels.yuv.reference import Coding

# Matrices, as ITU-T H.273 numbers them.
_RGB, BT709, UNSPECIFIED, _BT601, _YCGCO, BT2020 = 0, 1, 2, 6, 8, 9
# The weights of red and blue in luma. BT.2020's constant luminance (10) is near enough to its usual form.
LUMA_WEIGHTS = {
    BT709: (0.2126, 0.0722),
    4: (0.30, 0.11),
    5: (0.299, 0.114),
    _BT601: (0.299, 0.114),
    7: (0.212, 0.087),
    BT2020: (0.2627, 0.0593),
    10: (0.2627, 0.0593),
}
_UNREADABLE = {11: "YDzDx", 13: "constant-luminance YCbCr", 14: "ICtCp", 15: "IPT-C2", 16: "YCgCo-R", 17: "YCgCo-R"}
_PLANAR = re.compile(r"(yuv[aj]?4(20|22|44)p|gbra?p|gray)((9|10|12|14|16)le)?")
_EXACT = (
    Interpolation.BICUBIC | Interpolation.ACCURATE_RND | Interpolation.FULL_CHR_H_INT | Interpolation.FULL_CHR_H_INP
)


def is_rgb(frame: av.VideoFrame) -> bool:
    return frame.format.is_rgb or frame.format.has_palette or frame.format.name.startswith("xyz")


def is_full_range(frame: av.VideoFrame) -> bool:
    if frame.color_range != ColorRange.UNSPECIFIED:
        return frame.color_range == ColorRange.JPEG
    return is_rgb(frame) or len(frame.format.components) < 3 or frame.format.name.startswith("yuvj")


def matrix_of(frame: av.VideoFrame) -> int:
    """Where a file does not say, players go by its primaries and size."""
    if is_rgb(frame):
        return _RGB
    if frame.colorspace in _UNREADABLE:
        raise LowlightError(f"its colours are coded as {_UNREADABLE[frame.colorspace]}, which is not supported")
    if frame.colorspace in LUMA_WEIGHTS or frame.colorspace == _YCGCO:
        return frame.colorspace
    if frame.color_primaries == BT2020:
        return BT2020
    return BT709 if frame.width >= 1280 or frame.height > 576 else _BT601


def as_planar(frame: av.VideoFrame, reformatter: VideoReformatter) -> av.VideoFrame:
    """The frame in a pixel format that `to_rgb` reads. Nearly all are in one already."""
    layout = frame.format
    if _PLANAR.fullmatch(layout.name):
        return frame
    deep = layout.components[0].bits > 8
    if is_rgb(frame):
        target = "gbrp16le" if deep else "gbrp"
    elif len(layout.components) < 3:
        target = "gray16le" if deep else "gray"
    else:
        target = f"yuv{subsampling(layout)}p{'16le' if deep else ''}"
    frame.color_range = ColorRange.JPEG if is_full_range(frame) else ColorRange.MPEG
    return reformatter.reformat(frame, format=target, interpolation=_EXACT, threads=1)


def subsampling(layout: av.VideoFormat) -> str:
    """Of "420", "422" and "444", the coarsest that loses none of this format's chroma."""
    across, down = layout.chroma_width(16) < 16, layout.chroma_height(16) < 16
    return "444" if not across else "420" if down else "422"


def to_rgb(frame: av.VideoFrame, device: torch.device) -> Tensor:
    """(1, 3, H, W) in [0, 1]. The planes reach the device as integers."""
    planes = [plane.to(device) for plane in _planes(frame)]
    if len(planes) == 1:
        return yuv_to_rgb(planes * 3, _coding(frame, _RGB))
    if is_rgb(frame):
        green, blue, red = planes
        planes = [red, green, blue]
    return yuv_to_rgb(planes, _coding(frame, matrix_of(frame)))


def from_rgb(rgb: Tensor, frame: av.VideoFrame, matrix_code: int) -> None:
    """Fill a planar YUV frame from (1, 3, H, W), which is clamped to [0, 1] on the way."""
    if not rgb_to_yuv(rgb, _coding(frame, matrix_code), _planes(frame)):
        raise LowlightError("the model's output is not a number; its weights may be damaged")


def _planes(frame: av.VideoFrame) -> list[Tensor]:
    """Views of the frame's own memory, without alpha."""
    dtype = np.dtype(np.uint8 if frame.format.components[0].bits <= 8 else np.uint16)
    views = []
    for plane in frame.planes[:3]:
        rows = np.frombuffer(cast(bytes, plane), dtype).reshape(plane.height, -1)[:, : plane.width]
        views.append(torch.from_numpy(rows[::-1].copy() if plane.line_size < 0 else rows))  # stored bottom up
    return views


def _coding(frame: av.VideoFrame, matrix_code: int) -> Coding:
    return _cached_coding(matrix_code, is_full_range(frame), frame.format.components[0].bits)


@lru_cache(maxsize=32)
def _cached_coding(matrix_code: int, full_range: bool, bits: int) -> Coding:
    step, top = 2 ** (bits - 8), 2**bits - 1
    luma, chroma, black = (top, top, 0) if full_range else (219 * step, 224 * step, 16 * step)
    if matrix_code == _RGB:
        matrix = np.eye(3) * luma
    elif matrix_code == _YCGCO:
        matrix = np.array([[1, 2, 1], [-1, 2, -1], [2, 0, -2]]) / 4 * luma
    else:
        red, blue = LUMA_WEIGHTS[matrix_code]
        y = np.array([red, 1 - red - blue, blue])
        cb, cr = (np.eye(3)[2] - y) / (2 - 2 * blue), (np.eye(3)[0] - y) / (2 - 2 * red)
        matrix = np.array([y * luma, cb * chroma, cr * chroma])
    zero = [black] * 3 if matrix_code == _RGB else [black, 128 * step, 128 * step]
    return Coding(matrix.tolist(), np.linalg.inv(matrix).tolist(), zero, top)
