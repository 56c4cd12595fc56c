"""Choosing a picture track's codec and pixel format, and encoding it."""

import math
import os
from fractions import Fraction
from typing import NamedTuple, cast

import av
import numpy as np
from av.container import OutputContainer
from av.sidedata.sidedata import Type
from av.video.frame import PictureType
from av.video.reformatter import ColorRange

from ..colour import ColourSpace
from . import pixels, side_data
from .decoding import Picture, frame_rate, time_base

ENCODER_OPTIONS = {
    "libx264": {"crf": "18", "preset": "veryfast"},
    "libx265": {"crf": "20", "preset": "superfast", "x265-params": "log-level=error"},
    "libvpx-vp9": {"crf": "24", "b": "0", "deadline": "realtime", "cpu-used": "6"},
    "libsvtav1": {"crf": "24", "preset": "10"},
}
_SMALLEST_HEVC_SIDE, _SMALLEST_AV1_SIDE = 16, 64


class Coding(NamedTuple):
    codec: str
    chroma: str
    bits: int


def colour_space(frame: av.VideoFrame) -> ColourSpace:
    return ColourSpace.from_cicp(frame.color_primaries, frame.color_trc)


def choose_coding(muxer: str, source_codec: str, first: av.VideoFrame) -> Coding:
    """MP4 and WebM get what browsers play. MOV and MKV keep the source's depth and chroma."""
    hdr, deep = colour_space(first).is_hdr, first.format.components[0].bits > 8
    odd = first.width % 2 or first.height % 2  # of the encoders, only VP9 can subsample that
    side = min(first.width, first.height)
    if muxer == "webm" and hdr and not odd and side >= _SMALLEST_AV1_SIDE:
        return Coding("libsvtav1", "420", 10)
    if muxer == "webm" or (muxer == "mp4" and odd and not hdr):
        return Coding("libvpx-vp9", "420", 8)
    # Few players decode H.264 at 10 bits.
    hevc = (hdr or (deep and source_codec == "hevc")) and side >= _SMALLEST_HEVC_SIDE
    if odd:
        chroma = "444"
    elif muxer == "mp4" or pixels.is_rgb(first) or len(first.format.components) < 3:
        chroma = "420"
    else:
        chroma = pixels.subsampling(first.format)
    return Coding("libx265" if hevc else "libx264", chroma, 10 if hevc or hdr or (deep and muxer != "mp4") else 8)


class PictureEncoder:
    """A track of the output with the timing, colour and rotation of `track`, whose first frame is `first`."""

    def __init__(
        self, writer: OutputContainer, track: av.VideoStream, first: av.VideoFrame, side_by_side: bool
    ) -> None:
        self._writer, self._time_base = writer, time_base(track)
        self._durations: dict[int, int] = {}
        self._frames = 0
        self._captions = Type.A53_CC in first.side_data
        self.coding = coding = choose_coding(writer.format.name, track.codec_context.name, first)
        os.environ.setdefault("SVT_LOG", "1")  # SVT-AV1's only switch for printing nothing but errors

        self.stream = cast(
            av.VideoStream, writer.add_stream(coding.codec, frame_rate(track), ENCODER_OPTIONS[coding.codec])
        )
        context = self.stream.codec_context
        if not side_by_side:  # two pictures are no longer a sphere or a stereo pair
            side_data.copy_from_container(track, first, self.stream)
        side_data.copy_into_bitstream(first, context)
        self.stream.time_base = context.time_base = self._time_base
        context.thread_type = "AUTO"
        if coding.codec == "libx265" and writer.format.name != "matroska":
            context.codec_tag = "hvc1"  # Apple's players want it
        if matrix := first.side_data.get(Type.DISPLAYMATRIX):
            self.stream.set_display_matrix(np.frombuffer(bytes(matrix), np.int32).tolist())

        self.width, self.height = first.width, first.height
        self.pixel_aspect = track.sample_aspect_ratio or Fraction(1)
        if writer.format.name == "webm":  # neither codec stores a pixel aspect, and PyAV cannot give WebM one
            self.width = self.width if self.pixel_aspect == 1 else 2 * math.ceil(self.width * self.pixel_aspect / 2)
            self.pixel_aspect = Fraction(1)
        context.width, context.height, context.sample_aspect_ratio = self.width, self.height, self.pixel_aspect
        if side_by_side and first.rotation % 180 == 90:
            context.height *= 2
        elif side_by_side:
            context.width *= 2

        context.pix_fmt = f"yuv{coding.chroma}p{'10le' if coding.bits == 10 else ''}"
        context.color_primaries, context.color_trc = first.color_primaries, first.color_trc
        self.matrix = pixels.matrix_of(first)
        if self.matrix in pixels.LUMA_WEIGHTS:
            # Players guess an unstated matrix from the size, so it is stated if the size changes.
            same_size = (context.width, context.height) == (first.width, first.height)
            context.colorspace = first.colorspace if same_size else self.matrix
            context.color_range = ColorRange.JPEG if pixels.is_full_range(first) else first.color_range
        else:
            self.matrix = pixels.BT2020 if first.color_primaries == pixels.BT2020 else pixels.BT709
            context.colorspace, context.color_range = self.matrix, ColorRange.MPEG
        self._layout = context.width, context.height, str(context.pix_fmt)
        self._colorspace, self._color_range = context.colorspace, context.color_range

    def blank_frame(self, picture: Picture) -> av.VideoFrame:
        """A frame to fill with what becomes of `picture`, which must have been read by now."""
        if self._captions:  # PyAV cannot add them to a frame, so the one that has them is overwritten
            frame = picture.frame.reformat(*self._layout)
            frame.make_writable()
            frame.pict_type = PictureType.NONE
        else:
            frame = av.VideoFrame(*self._layout)
        frame.colorspace, frame.color_range = self._colorspace, self._color_range
        frame.pts, frame.time_base, frame.duration = picture.pts, self._time_base, picture.duration
        return frame

    def write(self, frame: av.VideoFrame | None) -> None:
        """No frame ends the track."""
        if frame is not None:
            self._durations[frame.pts or 0] = frame.duration
            self._frames += 1
        for packet in self.stream.encode(frame):
            if frame is None and self._frames <= 2:  # x265 leaves it uninitialised in so short a clip
                packet.dts = packet.pts
            packet.duration = self._durations.pop(packet.pts or 0, 0)
            self._writer.mux(packet)
