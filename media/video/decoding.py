"""From a picture track's packets to whole frames, each with a time later than the one before."""

from collections import deque
from fractions import Fraction
from typing import Any, NamedTuple

import av
import av.filter
from av.video.reformatter import VideoReformatter

from ..formats import MAX_PIXELS
from .pixels import as_planar
from .source import decode, has_flag


class Picture(NamedTuple):
    """`pts` and `duration` are in the track's time base."""

    frame: av.VideoFrame
    pts: int
    duration: int
    pixel_aspect: Fraction


def frame_rate(track: av.VideoStream) -> Fraction:
    if _is_bare(track) and 0 < (track.codec_context.framerate or 0) <= 240:  # a higher one is only a time base
        return _fraction(track.codec_context.framerate)
    return _fraction(track.guessed_rate or track.average_rate or 25)


def time_base(track: av.VideoStream) -> Fraction:
    return _fraction(track.time_base or Fraction(1, 90_000))


def _fraction(number: Any) -> Fraction:
    """PyAV 19 has a rational type of its own."""
    return Fraction(number.numerator, number.denominator)


def _is_bare(track: av.VideoStream) -> bool:
    """Without a container, FFmpeg makes up timestamps at 25 frames a second, whatever the stream says."""
    return has_flag(track.container, av.format.Flags.no_timestamps)


class PictureDecoder:
    """It keeps PyAV's slice threads: frame threads report damage late, and then lose the frames around it."""

    def __init__(self, track: av.VideoStream) -> None:
        self._track, self._reformatter = track, VideoReformatter()
        track.codec_context.options["max_pixels"] = str(MAX_PIXELS)  # a frame that claims more is damaged
        self._interval = max(1, round(1 / (frame_rate(track) * time_base(track))))
        self._millisecond = max(1, round(Fraction(1, 1000) / time_base(track)))
        self._last: Picture | None = None
        self._deinterlacer: _Deinterlacer | None = None
        self.damaged, self.interlaced = 0, False

    def decode(self, packet: Any) -> list[Picture]:
        """No packet asks for the last pictures."""
        frames = decode(self._track, packet)
        self.damaged += 1 if frames is None else sum(frame.is_corrupt for frame in frames)
        pictures = []
        for frame in frames or ():
            self._last = picture = self._timed(as_planar(frame, self._reformatter))
            if self._deinterlacer and not self._deinterlacer.accepts(picture.frame):
                pictures += self._deinterlacer.push(None)
                self._deinterlacer = None
            if frame.interlaced_frame and not self._deinterlacer and min(frame.width, frame.height) >= 8:
                self._deinterlacer, self.interlaced = _Deinterlacer(picture.frame), True
            pictures += self._deinterlacer.push(picture) if self._deinterlacer else [picture]
        if packet is None and self._deinterlacer:
            pictures += self._deinterlacer.push(None)
        return pictures

    def _timed(self, frame: av.VideoFrame) -> Picture:
        last, track = self._last, self._track
        pts, duration = frame.pts, frame.duration or self._interval
        # AVI stores no time of showing, and FFmpeg's guess at one is out of order if there are B-frames.
        if pts is None or track.container.format.name == "avi":
            delay = track.codec_context.reorder_depth * self._interval
            pts = None if frame.dts is None else max(0, frame.dts - delay)
        if _is_bare(track):
            pts, duration = None, self._interval
        if pts is None:
            pts = last.pts + last.duration if last else 0
        elif last and pts <= last.pts:
            pts = last.pts + self._millisecond
        if last is None:
            aspect: Any = track.sample_aspect_ratio
        elif (frame.width, frame.height) == (last.frame.width, last.frame.height):
            aspect = last.pixel_aspect
        else:
            aspect = track.codec_context.sample_aspect_ratio
        return Picture(frame, pts, duration, _fraction(aspect or 1))


class _Deinterlacer:
    """Makes a whole frame of each pair of fields, one frame late. A denoiser would blend them, and browsers comb."""

    def __init__(self, first: av.VideoFrame) -> None:
        self._layout = first.width, first.height, first.format.name
        self._waiting: deque[Picture] = deque()
        self._graph = graph = av.filter.Graph()
        graph.link_nodes(
            graph.add_buffer(width=first.width, height=first.height, format=first.format, time_base=Fraction(1, 1000)),
            graph.add("bwdif", mode="send_frame", deint="interlaced"),
            graph.add("buffersink"),
        ).configure()

    def accepts(self, frame: av.VideoFrame) -> bool:
        return self._layout == (frame.width, frame.height, frame.format.name)

    def push(self, picture: Picture | None) -> list[Picture]:
        if picture:
            self._waiting.append(picture)
            picture.frame.pts = picture.pts
        self._graph.vpush(picture.frame if picture else None)
        pictures: list[Picture] = []
        while True:
            try:
                frame = self._graph.vpull()
            except (av.BlockingIOError, av.EOFError):
                return pictures
            pictures.append(self._waiting.popleft()._replace(frame=frame))
