"""Everything but the pictures: sound, subtitles, data, attachments, chapters and tags."""

import io
import re
from collections.abc import Iterable
from fractions import Fraction
from typing import Any, Protocol, cast

import av
from av.container import InputContainer, OutputContainer
from av.stream import Disposition

from .source import Survey, decode, sound_format

_BROWSER_SOUND = {"aac", "mp3", "opus", "flac"}
_SOUND_CODECS = {"mp4": "aac", "mov": "aac", "matroska": "flac", "webm": "libopus"}
_SUBTITLE_CODECS = {"mp4": "mov_text", "mov": "mov_text", "matroska": "subrip", "webm": "webvtt"}
_BITS_A_CHANNEL = 96_000
# By number of channels. All three encoders take these.
_LAYOUTS = ("mono", "stereo", "3.0", "quad", "5.0", "5.1", "6.1", "7.1")
# In seconds. An AAC or Opus decoder needs this much of the sound before the start, which is not played.
_PRE_ROLL = Fraction(1, 10)
# A shorter gap in transcoded sound is filled with silence, since some players ignore its timestamps.
_LONGEST_SILENCE = 60
# Tags that describe the old file's coding.
_STALE_TAGS = re.compile(
    r"((major|compatible)_brands?|minor_version|encoder|alpha_mode|duration|bps|number_of_.*|_statistics.*)(-eng)?",
    re.IGNORECASE,
)
_PICTURE_TYPES = {"mjpeg": ("cover.jpg", "image/jpeg"), "png": ("cover.png", "image/png")}


class Track(Protocol):
    """A track of the output. It is given the source track's packets in order, and then None."""

    stream: Any

    def write(self, packet: Any) -> None: ...


def muxer_options(reader: InputContainer, muxer: str) -> dict[str, str]:
    if muxer not in ("mp4", "mov"):
        return {}
    # With its index first, a file plays while it downloads. FFmpeg counts the 360° and 3D boxes as unofficial.
    flags = "+faststart"
    # This keeps the maker's own tags, such as a phone's date and place, but in a form that cannot hold cover art.
    if any("." in key for key in reader.metadata) or not any(map(_is_cover, reader.streams)):
        flags += "+use_metadata_tags"
    return {"movflags": flags, "strict": "unofficial"}


def add_track(
    writer: OutputContainer, source: Any, survey: Survey, strip_metadata: bool
) -> tuple[Track | None, str | None]:
    """The output's track for `source`, if it needs one, and a note if it is not a plain copy."""
    muxer, packet = writer.format.name, survey.first_packets.get(source.index)
    codec = source.codec_context.codec.canonical_name if source.codec_context else getattr(source, "name", None)
    if strip_metadata and (source.type == "data" or _is_cover(source)):  # such as an action camera's GPS track
        return None, None
    if is_attachment(source):
        return _add_attachment(writer, source, packet, codec)
    if packet is None or (source.type == "data" and "timecode" in source.metadata):  # the muxer writes that anew
        return None, None

    decodable = source.index in survey.first_frames
    if source.type == "audio" and decodable:
        playable = muxer != "mp4" or codec in _BROWSER_SOUND
        if not playable or source.index in survey.changing_sound or not _can_copy(writer, source, packet):
            sound = _TranscodedSound(writer, source, survey.first_frames[source.index])
            return sound, f"its {codec} sound became {sound.stream.codec_context.codec.canonical_name}"
        copy = _Copy(writer, source)
        if source.container.format.name.startswith("mov") and muxer in ("matroska", "webm"):
            _limit_padding(copy.stream.codec_context, packet)
        return copy, None
    # Data from another kind of container would be labelled as a GoPro's.
    known = source.type in ("audio", "subtitle") or (
        codec == "bin_data" and source.container.format.name.startswith("mov")
    )
    if known and codec and _can_copy(writer, source, packet):
        return _Copy(writer, source), None
    if source.type == "subtitle" and source.codec_context and source.codec_context.codec.text_sub:
        return _TranscodedSubtitles(writer, source), f"its {codec} subtitles became {_SUBTITLE_CODECS[muxer]}"
    name = source.metadata.get("handler_name", "").strip() or codec or f"number {source.index}"
    return None, f"its {source.type} track ({name}) could not be kept"


def lines_left_out(tracks: Iterable[Track]) -> int:
    """How many lines of subtitles could not be converted."""
    return sum(track.left_out for track in tracks if isinstance(track, _TranscodedSubtitles))


def copy_tags(source: Any, target: Any) -> None:
    """Between two containers or two tracks."""
    target.metadata.update({key: text for key, text in source.metadata.items() if not _STALE_TAGS.fullmatch(key)})


def copy_chapters(reader: InputContainer, writer: OutputContainer, shift: Fraction, strip_metadata: bool) -> None:
    chapters = reader.chapters()
    for chapter in chapters:
        ticks = round(shift / (chapter["time_base"] or 1))
        chapter["start"], chapter["end"] = max(0, chapter["start"] + ticks), max(0, chapter["end"] + ticks)
        if strip_metadata:
            chapter["metadata"] = {}
    writer.set_chapters([chapter for chapter in chapters if chapter["start"] <= chapter["end"]])


def is_attachment(track: Any) -> bool:
    return track.type == "attachment" or _is_cover(track)


def _is_cover(track: Any) -> bool:
    return bool(track.disposition & Disposition.attached_pic)


def _add_attachment(
    writer: OutputContainer, source: Any, packet: Any, codec: str | None
) -> tuple[Track | None, str | None]:
    name, kind = _PICTURE_TYPES.get(codec or "", ("attachment", "application/octet-stream"))
    name, kind = source.metadata.get("filename", name), source.metadata.get("mimetype", kind)
    data = source.data if source.type == "attachment" else bytes(packet or b"")
    if writer.format.name == "matroska" and data:
        writer.add_attachment(name, kind, data)
        return None, None
    holds_cover = writer.format.name == "mp4" and "use_metadata_tags" not in writer.container_options["movflags"]
    if holds_cover and codec in _PICTURE_TYPES:
        return _Copy(writer, source), None
    return None, f"its attachment {name} could not be kept"


def _limit_padding(context: Any, first_played: Any) -> None:
    """FFmpeg 9 counts all that an edit list hides as padding, which players skip. Only one packet of it is copied."""
    if padding := getattr(context, "initial_padding", 0):  # PyAV 18 has none
        hidden = -(first_played.pts or 0) * first_played.time_base * context.sample_rate
        context.initial_padding = min(padding, max(0, round(hidden)))


def _can_copy(writer: OutputContainer, source: Any, packet: Any) -> bool:
    """Tried on one packet, since a muxer's list of codecs is wrong both ways."""
    sample = av.Packet(bytes(packet))
    sample.pts, sample.dts, sample.duration, sample.time_base = 0, 0, packet.duration or 1, packet.time_base
    file = io.BytesIO()
    try:
        with av.open(file, "w", writer.format.name) as trial:
            sample.stream = trial.add_stream_from_template(source, opaque=True)
            trial.mux(sample)
    except (av.FFmpegError, ValueError):
        return False
    return True


class _Copy:
    def __init__(self, writer: OutputContainer, source: Any) -> None:
        self._writer, self.stream = writer, writer.add_stream_from_template(source, opaque=True)
        self._is_sound = source.type == "audio"
        # Only an edit list can hide sound from before the start. Matroska would play it, and delay the picture.
        self._pre_roll = _PRE_ROLL if writer.format.name in ("mp4", "mov") else 0
        self._last_dts: int | None = None
        self._next_dts = 0

    def write(self, packet: Any) -> None:
        if packet is None:
            return
        dts = next(time for time in (packet.dts, packet.pts, self._next_dts) if time is not None)
        if packet.is_discard and not -self._pre_roll <= dts * packet.time_base < 0:
            return
        if self._last_dts is not None and dts <= self._last_dts:
            if self._is_sound and dts + (packet.duration or 0) < self._last_dts:  # that time has its sound already
                return
            dts = self._last_dts + 1
        self._last_dts, self._next_dts = dts, dts + (packet.duration or 1)
        packet.pts = packet.dts = dts
        packet.stream = self.stream
        self._writer.mux(packet)


class _TranscodedSound:
    def __init__(self, writer: OutputContainer, source: Any, first: av.AudioFrame) -> None:
        self._writer, self._source = writer, source
        codec = av.Codec(_SOUND_CODECS[writer.format.name], "w")
        rate = first.sample_rate if first.sample_rate in (codec.audio_rates or [first.sample_rate]) else 48_000
        channels = min(first.layout.nb_channels, 8)
        self.stream = cast(av.AudioStream, writer.add_stream(codec.name, rate, layout=_LAYOUTS[channels - 1]))
        if codec.name == "flac":
            self.stream.codec_context.format = av.AudioFormat("s32" if first.format.name.startswith("s32") else "s16")
        else:
            self.stream.codec_context.bit_rate = channels * min(_BITS_A_CHANNEL, 4 * rate)
        self._resampler: av.AudioResampler | None = None
        self._format = sound_format(first)
        self._end: Fraction | None = None
        self._written = -(1 << 62)

    def write(self, packet: Any) -> None:
        for frame in decode(self._source, packet) or ():
            start = (self._end or 0) if frame.pts is None else frame.pts * frame.time_base
            # AVI's sound has no gaps. FFmpeg works out its times from the header, wrongly for G.726.
            if self._source.container.format.name == "avi" and self._end and abs(start - self._end) > 1:
                start = self._end
            if sound_format(frame) != self._format or (self._end is not None and start - self._end > _LONGEST_SILENCE):
                self._encode(None)
                self._format, self._resampler = sound_format(frame), None
            if self._resampler is None:
                # `async` adds silence or drops samples wherever the sound has strayed from its timestamps.
                options = {"async": "1", "min_hard_comp": "0.02"}
                encoder = self.stream.codec_context
                self._resampler = av.AudioResampler(encoder.format, encoder.layout, encoder.rate, 1024, options)
            frame.time_base = Fraction(1, frame.sample_rate)
            frame.pts, self._end = round(start * frame.sample_rate), start + frame.samples * frame.time_base
            self._encode(frame)
        if packet is None:
            self._encode(None)
            self._writer.mux(self.stream.encode(None))

    def _encode(self, frame: av.AudioFrame | None) -> None:
        for part in self._resampler.resample(frame) if self._resampler else ():
            part.pts = max(part.pts or 0, self._written)
            self._written = part.pts + part.samples
            self._writer.mux(self.stream.encode(part))


class _TranscodedSubtitles:
    def __init__(self, writer: OutputContainer, source: Any) -> None:
        self._writer, self._source = writer, source
        self.stream: Any = writer.add_stream(_SUBTITLE_CODECS[writer.format.name], time_base=source.time_base)
        source.codec_context.open(strict=False)
        encoder: Any = self.stream.codec_context
        encoder.subtitle_header = source.codec_context.subtitle_header
        self._last_pts = -1
        self.left_out = 0

    def write(self, packet: Any) -> None:
        if packet is None:
            return
        try:
            subtitles = self._source.codec_context.decode2(packet)
        except av.InvalidDataError:  # such as a line that is not UTF-8
            self.left_out += 1
            return
        if subtitles and packet.pts is None:
            self.left_out += 1
        elif subtitles:
            line = self.stream.codec_context.encode_subtitle(subtitles)
            line.pts = line.dts = self._last_pts = max(packet.pts, self._last_pts + 1)
            line.duration, line.time_base, line.stream = packet.duration, packet.time_base, self.stream
            self._writer.mux(line)
