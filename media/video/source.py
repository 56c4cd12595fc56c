"""Opening a recording, and a first pass over it that finds what the output's header and clock need."""

import warnings
from collections import deque
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass, field
from fractions import Fraction
from pathlib import Path
from typing import Any

import av
from av.container import InputContainer
from av.format import Flags
from av.stream import Disposition

from ...common.errors import LowlightError
from ..formats import check_size
from .timeline import Timeline

# A playlist under a video's name would otherwise have FFmpeg open whatever it lists.
_DEMUXERS = "mov,matroska,avi,mpegts,mpeg,mpegvideo,asf,flv,mxf,ogg,dv,dhav,h264,hevc,m4v,mjpeg,jpeg_pipe"
_OPEN_OPTIONS = {"format_whitelist": _DEMUXERS, "protocol_whitelist": "file"}
# PyAV knows only the tracks that are found on opening, and in a file without a header the sound may begin late.
_PROBE_OPTIONS = {"probesize": "50M", "analyzeduration": "60M", "merge_pmt_versions": "1"}
_MOST_READ_ERRORS = 100
# From this type of frame on, AMR describes a pause in speech. FFmpeg's decoders refuse those as if they were corrupt.
_FIRST_PAUSE_TYPES = {"amr_nb": 8, "amr_wb": 9}


def open_video(path: Path) -> InputContainer:
    # Tags that are not UTF-8 stop PyAV 18 unless it is told otherwise. PyAV 19 has no such option.
    lenient: dict[str, Any] = {"metadata_errors": "replace"} if av.__version__.startswith("18.") else {}
    with warnings.catch_warnings():
        warnings.filterwarnings("ignore", "The demuxer did not use")  # merge_pmt_versions is for MPEG-TS alone
        return av.open(str(path.absolute()), "r", container_options=_OPEN_OPTIONS | _PROBE_OPTIONS, **lenient)


def has_flag(reader: Any, flag: Any) -> bool:
    return bool(reader.format.flags & flag.value)


def is_cropped(reader: Any) -> bool:
    """Whether the container has players hide a margin, as in a Live Photo's clip. PyAV tells only in this summary."""
    with _logged(av.logging.INFO):
        return "frame cropping:" in reader.dumps_format().lower()


def picture_tracks(reader: InputContainer) -> list[av.VideoStream]:
    """The video tracks that have a decoder, without cover art."""
    return [
        track
        for track in reader.streams.video
        if track.codec_context is not None and not track.disposition & Disposition.attached_pic
    ]


def read_packets(reader: InputContainer) -> Iterator[Any]:
    """Every packet that has data. Reading goes on after a damaged spot."""
    for _ in range(_MOST_READ_ERRORS):
        try:
            for packet in reader.demux():
                if packet.size:
                    yield packet
                elif packet.pos is None and packet.dts is None:  # PyAV's mark of the end
                    break
            return
        except av.InvalidDataError:
            continue
    raise LowlightError(f"damaged in more than {_MOST_READ_ERRORS} places")


def decode(track: Any, packet: Any) -> list[Any] | None:
    """The frames that a packet completes, or None if it is damaged. No packet asks for the last frames."""
    try:
        return track.decode(packet)
    except av.FFmpegError as error:
        if isinstance(error, MemoryError):
            raise
        return None


def sound_format(frame: av.AudioFrame) -> tuple[int, str, str]:
    return frame.sample_rate, frame.layout.name, frame.format.name


@dataclass
class Survey:
    """What one pass over a file finds. It decodes the sound, and the pictures only up to each track's first."""

    timeline: Timeline
    packets: int = 0
    # By track. Rotation and colour are reliable only on a frame.
    first_frames: dict[int, Any] = field(default_factory=dict)
    first_packets: dict[int, Any] = field(default_factory=dict)
    changing_sound: set[int] = field(default_factory=set)
    damaged_sound: dict[int, int] = field(default_factory=dict)  # the track of each such packet, by its number
    skipped_damage: bool = False


def survey_video(path: Path) -> Survey:
    with open_video(path) as reader, _logged(av.logging.ERROR) as errors:
        if not (pictures := picture_tracks(reader)):
            raise LowlightError("it has no video that can be decoded")
        for track in pictures:
            check_size(track.codec_context.width * track.codec_context.height)
        survey = Survey(Timeline(pictures[0].index, has_flag(reader, Flags.ts_discont)))
        ends: dict[int, Fraction] = {}
        recent: deque[Any] = deque(maxlen=4)  # a parser puts the mark of corruption up to two frames early
        for number, packet in enumerate(read_packets(reader)):
            track, survey.packets = packet.stream, number + 1
            survey.timeline.add(number, packet)
            if track is pictures[0] and packet.dts is not None and has_flag(reader, Flags.ts_discont):
                recent.append(packet)
                survey.skipped_damage |= _frame_is_missing(recent)
            if (time := packet.dts if packet.pts is None else packet.pts) is not None:
                end = (time + (packet.duration or 0)) * packet.time_base
                ends[track.index] = max(end, ends.get(track.index, end))
            if track.type == "audio" and track.codec_context is not None:
                _survey_sound(survey, number, packet)
            elif track in pictures and track.index not in survey.first_frames and (frames := decode(track, packet)):
                survey.first_frames[track.index] = frames[0]
            survey.first_packets.setdefault(track.index, packet)
        for track in pictures:
            if track.index not in survey.first_frames and (frames := decode(track, None)):
                survey.first_frames[track.index] = frames[0]
        if pictures[0].index not in survey.first_frames:
            raise LowlightError("it has no frames that can be decoded")
        # A track of which nothing decodes uses what the decoder lacks, and may still be copied.
        survey.damaged_sound = {n: index for n, index in survey.damaged_sound.items() if index in survey.first_frames}
        start = Fraction(reader.start_time or 0, av.time_base)
        # Matroska's reader skips from a damaged spot to the next cluster or the end, and says so only in its log.
        complaints = [message for _, name, message in errors if name.startswith("matroska")]
        survey.skipped_damage |= any("ended prematurely" not in message for message in complaints)
        if not survey.skipped_damage:
            _check_end(reader, float(start), ends, pictures)
        survey.timeline.finish(start)
    return survey


@contextmanager
def _logged(least: int) -> Iterator[list[tuple[int, str, str]]]:
    """FFmpeg's messages that are at least this severe, as (level, logger, message)."""
    level, skip_repeated = av.logging.get_level(), av.logging.get_skip_repeated()
    try:
        with av.logging.Capture(local=False) as messages:
            av.logging.set_level(least)
            av.logging.set_skip_repeated(False)
            yield messages
    finally:
        av.logging.set_level(level)
        av.logging.set_skip_repeated(skip_repeated)


def _survey_sound(survey: Survey, number: int, packet: Any) -> None:
    index, frames = packet.stream.index, decode(packet.stream, packet)
    if frames is None and not _is_pause(packet):
        survey.damaged_sound[number] = index
    for frame in frames or ():
        if index not in survey.first_frames:
            survey.first_frames[index], survey.first_packets[index] = frame, packet
        elif sound_format(frame) != sound_format(survey.first_frames[index]):
            survey.changing_sound.add(index)


def _frame_is_missing(recent: deque[Any]) -> bool:
    """Before the last packet. The mark alone does not tell, since MPEG-TS also has it where segments were joined."""
    if len(recent) < 3 or not any(packet.is_corrupt for packet in recent):
        return False
    *_, first, second, last = recent
    return 0 < 1.5 * (second.dts - first.dts) < last.dts - second.dts < 1 / last.time_base


def _is_pause(packet: Any) -> bool:
    first_type = _FIRST_PAUSE_TYPES.get(packet.stream.codec_context.codec.canonical_name)
    return first_type is not None and (bytes(packet)[0] >> 3) & 15 >= first_type


def _check_end(reader: InputContainer, start: float, ends: dict[int, Fraction], pictures: list[av.VideoStream]) -> None:
    """FFmpeg ends a cut-off file quietly, so the end is checked against the header's duration."""
    duration = (reader.duration or 0) / av.time_base
    if reader.format.name.startswith("mov"):
        # Only pictures and sound count, since a timecode's one packet at the start lasts for the whole recording.
        tracks = [*pictures, *reader.streams.audio]
        duration = min(duration, float(max((track.duration or 0) * (track.time_base or 0) for track in tracks)))
        ends = {track.index: ends[track.index] for track in tracks if track.index in ends}
    elif not reader.format.name.startswith("matroska"):
        return  # the others' duration may be a guess from the bit rate
    end = float(max(ends.values(), default=0))
    # Some containers count their duration from zero and some from their start; either way this much must be there.
    if duration - max(end, end - start) > max(0.5, 3 / (pictures[0].average_rate or 1)):
        raise LowlightError(f"cut off after {end - start:.1f} of {duration:.1f} seconds")
