"""What a video says about its pictures beside their pixels: 360° and 3D layouts, cropping, HDR levels and captions."""

import struct
from pathlib import Path

import av
from av.bitstream import BitStreamFilterContext
from av.sidedata.sidedata import Type
from av.video.codeccontext import VideoCodecContext

from .source import is_cropped, open_video

_IN_CONTAINER = {
    Type.SPHERICAL: "360° projection",
    Type.STEREO3D: "3D layout",
    Type.MASTERING_DISPLAY_METADATA: "HDR mastering display",
    Type.CONTENT_LIGHT_LEVEL: "HDR light levels",
    Type.AMBIENT_VIEWING_ENVIRONMENT: "HDR viewing environment",
    Type.ICC_PROFILE: "ICC profile",
}
_NAMES = {
    **_IN_CONTAINER,
    Type.DISPLAYMATRIX: "rotation",
    Type.A53_CC: "closed captions",
    # These three describe each frame's brightness as it was.
    Type.DOVI_METADATA: "Dolby Vision metadata",
    Type.DYNAMIC_HDR_PLUS: "HDR10+ metadata",
    Type.DYNAMIC_HDR_VIVID: "HDR Vivid metadata",
}
_UNKNOWN_LEVEL, _UNKNOWN_FIELD_ORDER = -99, 0


def copy_from_container(track: av.VideoStream, first: av.VideoFrame, stream: av.VideoStream) -> None:
    """Give `stream`, whose encoder is not yet set up, the side data of `track`.

    PyAV reaches a track's side data only by copying all its codec parameters, as a bitstream filter does. So a second
    reader is told that the track has the output's codec, and what described the old bitstream is reset afterwards.
    """
    if not track.container.format.name.startswith(("mov", "matroska")):
        return
    if not (any(kind in first.side_data for kind in _IN_CONTAINER) or is_cropped(track.container)):
        return
    context = stream.codec_context
    rate = context.framerate
    with open_video(Path(track.container.name)) as reader:
        template = reader.streams[track.index]
        if track.codec_context.codec.canonical_name in ("hevc", "av1"):
            BitStreamFilterContext("dovi_rpu=strip=1", template, template)
        reader.video_codec_id = context.codec.id
        reader.flags |= av.container.Flags.no_parse.value  # a parser would put the true codec back
        reader.seek(0)
        next(reader.demux(template))  # the forced codec takes effect with the next packet read
        BitStreamFilterContext("null", template, stream)
    context.extradata, context.codec_tag, context.bit_rate, context.framerate = None, "\0\0\0\0", 0, rate
    context.level, context.field_order = _UNKNOWN_LEVEL, _UNKNOWN_FIELD_ORDER
    if context.name == "libx264":
        context.options["profile"] = "high444"  # an upper limit; x264 states the lowest that fits
    else:
        context.profile = {"libx265": "Main 10", "libvpx-vp9": "Profile 0", "libsvtav1": "Main"}[context.name]


def copy_into_bitstream(first: av.VideoFrame, context: VideoCodecContext) -> None:
    """Have the encoder state the HDR levels and captions of `first`, where televisions look for them."""
    if context.name not in ("libx265", "libsvtav1"):
        return
    hevc, settings = context.name == "libx265", []
    if display := first.side_data.get(Type.MASTERING_DISPLAY_METADATA):
        *ratios, has_primaries, has_luminance = struct.unpack_from("22i", display)  # AVMasteringDisplayMetadata
        if has_primaries and has_luminance:
            values = [top / bottom for top, bottom in zip(ratios[::2], ratios[1::2], strict=True)]
            if hevc:
                values = [round(value * 50_000) for value in values[:8]] + [
                    round(value * 10_000) for value in values[8:]
                ]
            text = "G({2},{3})B({4},{5})R({0},{1})WP({6},{7})L({9},{8})".format(*values)
            settings.append(f"master-display={text}" if hevc else f"mastering-display={text}")
    if levels := first.side_data.get(Type.CONTENT_LIGHT_LEVEL):
        text = "{},{}".format(*struct.unpack_from("2I", levels))
        settings.append(f"max-cll={text}" if hevc else f"content-light={text}")
    if hevc:
        context.options["x265-params"] = ":".join([str(context.options["x265-params"]), *settings])
        context.options["a53cc"] = "1"
    elif settings:
        context.options["svtav1-params"] = ":".join(settings)


def lost(before: av.VideoFrame, after: av.VideoFrame) -> list[str]:
    return [name for kind, name in _NAMES.items() if kind in before.side_data and kind not in after.side_data]
