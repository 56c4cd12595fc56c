import struct
from fractions import Fraction

import av
import numpy as np
import pytest
import torch

from lowlight import LowlightError
from lowlight.media.colour import SRGB, ColourSpace
from lowlight.media.video import pixels
from lowlight.media.video.source import is_cropped

HLG = {"colorspace": 9, "color_primaries": 9, "color_trc": 18, "color_range": 1, "pixels": "yuv420p10le"}
PQ = HLG | {"color_trc": 16}
DISPLAY = "G(13250,34500)B(7500,3000)R(34000,16000)WP(15635,16450)L(10000000,1)"


def read(frame):
    rgb = pixels.to_rgb(pixels.as_planar(frame, av.video.reformatter.VideoReformatter()), torch.device("cpu"))
    return rgb[0].permute(1, 2, 0).numpy() * 255


@pytest.mark.parametrize("size", [(64, 48), (63, 47)])
def test_every_pixel_format(clips, size):
    picture, errors = clips.picture(size), {}
    for name in sorted(av.video.format.names):
        layout = av.VideoFormat(name)
        if len(layout.components) < 3 and not name.startswith(("gray", "ya")):
            continue
        if min(part.bits for part in layout.components[:3]) < 5 and not layout.has_palette:
            continue
        try:
            frame = av.VideoFrame.from_ndarray(picture).reformat(format=name, interpolation="BICUBIC")
        except av.FFmpegError:  # FFmpeg cannot make it
            continue
        expected = picture if len(layout.components) > 2 else (picture @ [0.299, 0.587, 0.114])[..., None]
        step = 256 / 2 ** max(5, layout.components[0].bits)
        errors[name] = np.abs(read(frame) - expected).mean() - step / 2
    assert len(errors) > 150
    assert {name: error for name, error in errors.items() if not error < 2.5} == {}


@pytest.mark.parametrize(
    ("matrix", "full", "levels"),
    [
        (1, False, (63, 102, 240)),
        (6, False, (81, 90, 240)),
        (9, False, (74, 97, 240)),
        (5, True, (76, 85, 255)),
        (8, True, (64, 64, 255)),
    ],
)
def test_red_has_its_published_levels(matrix, full, levels):
    frame = av.VideoFrame.from_ndarray(np.tile(np.uint8(levels)[:, None, None], (1, 4, 4)), "yuv444p")
    frame.colorspace, frame.color_range = matrix, 1 + full
    np.testing.assert_allclose(read(frame)[0, 0], (255, 0, 0), atol=1.5)
    pixels.from_rgb(torch.eye(3)[0].view(1, 3, 1, 1).repeat(1, 1, 4, 4), frame, matrix)
    np.testing.assert_allclose(frame.to_ndarray()[:, 0, 0], levels, atol=full)


@pytest.mark.parametrize("name", ["yuv420p", "yuvj420p", "yuv422p10le", "yuv444p", "yuv420p10le"])
@pytest.mark.parametrize("size", [(64, 48), (63, 47), (1, 1), (641, 481)])
def test_an_unchanged_picture_keeps_every_level(clips, name, size):
    frame = av.VideoFrame.from_ndarray(clips.picture(size) // 2 + 40).reformat(format=name)
    again = av.VideoFrame(*size, name)
    pixels.from_rgb(pixels.to_rgb(frame, torch.device("cpu")), again, pixels.matrix_of(frame))
    np.testing.assert_array_equal(read(again), read(frame))


@pytest.mark.parametrize("matrix", [*pixels.LUMA_WEIGHTS, 8])
@pytest.mark.parametrize("name", ["yuv420p", "yuvj420p", "yuv422p10le", "gray", "gray12le"])
def test_a_frame_without_colour_is_exactly_grey(clips, name, matrix):
    frame = av.VideoFrame.from_ndarray(np.ascontiguousarray(clips.picture()[..., 1]), "gray").reformat(format=name)
    frame.colorspace = matrix
    rgb = read(frame)
    assert rgb.std() > 10 and not np.ptp(rgb, axis=2).any()


@pytest.mark.parametrize("options", [{}, HLG, {"sample_aspect_ratio": Fraction(3, 2)}])
def test_a_result_is_clamped_and_a_nan_is_refused(clips, options):
    source = clips.make("in.mp4", [0], (64, 64), sound=None, **options)
    changes = (lambda rgb: 4 * rgb - 1, lambda rgb: (4 * rgb - 1).clamp(0, 1))
    unclamped, clamped = (read(clips.frames(clips.rewrite(source, "out.webm", change))[0]) for change in changes)
    np.testing.assert_array_equal(unclamped, clamped)
    with pytest.raises(LowlightError, match="not a number"):
        clips.rewrite(source, "bad.webm", lambda rgb: rgb.where(rgb < rgb.max(), torch.nan))
    assert not (clips.folder / "bad.webm").exists()


def test_a_matrix_that_cannot_be_read_is_refused():
    frame = av.VideoFrame(4, 4)
    frame.colorspace = 14
    with pytest.raises(LowlightError, match="ICtCp"):
        read(frame)


@pytest.mark.parametrize(
    "options",
    [
        {},
        {"color_range": 2, "colorspace": 1, "color_primaries": 1, "color_trc": 1},
        {"color_range": 1, "colorspace": 1, "color_primaries": 12, "color_trc": 13},
        HLG,
        PQ,
        {"pixels": "yuv422p10le"},
        {"pixels": "yuv420p10le", "codec": "libx265"},
        {"pixels": "yuv444p", "size": (63, 47)},
        {"rotation": 90},
    ],
)
def test_colour_depth_and_rotation_are_kept(clips, options):
    source = clips.make("in.mov", [0, 1001], **options)
    target = clips.rewrite(source, "out.mov")
    before, after = clips.frames(source)[0], clips.frames(target)[0]
    for name in ("width", "height", "rotation", "color_range", "colorspace", "color_primaries", "color_trc"):
        assert getattr(after, name) == getattr(before, name), name
    assert after.format.name == before.format.name
    assert np.abs(read(after) - read(before)).mean() < 2
    assert clips.notes == ""


@pytest.mark.parametrize("tags", [HLG, PQ])
@pytest.mark.parametrize("name", ["out.mp4", "out.webm"])
def test_hdr_is_enhanced_as_srgb_and_stays_hdr(clips, tags, name):
    space, dark = ColourSpace.from_cicp(9, tags["color_trc"]), clips.picture((64, 64)) // 3 + 10

    def coded(picture):
        signal = SRGB.convert(torch.from_numpy(picture).permute(2, 0, 1)[None], space)[0].permute(1, 2, 0).numpy()
        signal[:16, :16] = 235  # a lamp, far brighter than white paper
        return np.ascontiguousarray(signal)

    source = clips.make("in.mp4", [0], (64, 64), picture=coded(dark), **tags)
    (frame,) = clips.frames(clips.rewrite(source, name, lambda rgb: (2 * rgb).clamp(max=1)))
    assert np.abs(clips.seen[0][1] - dark)[20:].mean() < 2
    assert (frame.format.name, frame.color_primaries, frame.color_trc) == ("yuv420p10le", 9, tags["color_trc"])
    assert np.abs(read(frame) - coded(2 * dark)).mean() < 2.5
    assert read(frame)[:12, :12].mean() == pytest.approx(235, abs=2)


@pytest.mark.parametrize(
    ("name", "options", "codec"),
    [
        ("webcam.avi", {"codec": "mjpeg", "pixels": "yuvj422p", "sound": "pcm_s16le"}, "h264"),
        ("camera.mov", {"codec": "prores", "pixels": "yuv422p10le", "sound": "ac3"}, "h264"),
        ("screen.avi", {"codec": "rawvideo", "pixels": "bgr24", "sound": "pcm_s16le"}, "h264"),
        ("window.mkv", {"pixels": "yuv444p", "size": (63, 47)}, "vp9"),
    ],
)
def test_an_mp4_is_one_that_browsers_play(clips, name, options, codec):
    target = clips.rewrite(clips.make(name, **options), "out.mp4")
    with av.open(str(target)) as file:
        assert [track.codec_context.name for track in file.streams] == [codec, "aac"]
        assert file.streams.video[0].codec_context.format.name in ("yuv420p", "yuvj420p")
    assert target.read_bytes().index(b"moov") < target.read_bytes().index(b"mdat")
    assert np.abs(read(clips.frames(target)[0]) - clips.picture(options.get("size", (64, 48)))).mean() < 4
    assert ("10 bits became 8" in clips.notes) == (name == "camera.mov")


@pytest.mark.parametrize(
    ("size", "aspect", "lit"), [((48, 64), 1, (48, 36)), ((128, 96), 1, (48, 64)), ((32, 48), 2, (48, 64))]
)
def test_a_change_of_size_does_not_stretch_the_picture(clips, size, aspect, lit):
    later = clips.make("b.ts", size=size, sample_aspect_ratio=Fraction(aspect))
    target = clips.rewrite(clips.join("both.ts", clips.make("a.ts"), later), "out.mkv", lambda rgb: rgb / 2 + 0.5)
    bright = clips.rgb(target, -1).max(2) > 100
    assert (bright.any(1).sum(), bright.any(0).sum()) == lit


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_pixels_that_are_not_square_show_the_same_shape(clips, name):
    with av.open(str(clips.rewrite(clips.make("in.mp4", sample_aspect_ratio=Fraction(3, 2)), name))) as file:
        video = file.streams.video[0]
        assert video.codec_context.width * (video.sample_aspect_ratio or 1) / video.codec_context.height == 2


def test_fields_are_not_left_as_combs(clips):
    with av.open(str(clips.folder / "in.ts"), "w") as file:
        video = file.add_stream("libx264", 25, {"qp": "1", "x264-params": "tff=1"}, width=128, height=48)
        for index in range(6):
            picture = np.zeros((48, 128, 3), np.uint8)
            for field in (0, 1):
                picture[field::2, 16 * index + 8 * field :][:, :16] = 200
            file.mux(video.encode(av.VideoFrame.from_ndarray(picture)))
        file.mux(video.encode())
    target = clips.rewrite(clips.folder / "in.ts", "out.mp4")
    combs = [np.abs(np.diff(clips.rgb(path, 3), axis=0)).mean() for path in (clips.folder / "in.ts", target)]
    assert combs[1] < combs[0] / 10
    np.testing.assert_allclose(clips.times(target), np.arange(6) / 25)
    assert "deinterlaced" in clips.notes


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_rotation_survives_a_change_of_container(clips, name):
    assert clips.frames(clips.rewrite(clips.make("in.mov", [0], rotation=-90), name))[0].rotation == -90


@pytest.mark.parametrize("rotation", [0, 90, 180, -90])
def test_side_by_side_shows_the_input_on_the_left(clips, rotation):
    source = clips.make("in.mp4", rotation=rotation)
    target = clips.rewrite(source, "out.mp4", lambda rgb: rgb.fill_(1), side_by_side=True)
    left, right = np.split(np.rot90(clips.rgb(target), clips.frames(target)[0].rotation // 90), 2, axis=1)
    assert np.abs(left - np.rot90(clips.picture(), rotation // 90)).mean() < 6
    assert right.mean() > 245


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm"])
def test_hdr_levels_are_kept(clips, name):
    settings = {"x265-params": f"log-level=none:bframes=0:master-display={DISPLAY}:max-cll=1000,400"}
    source = clips.make("in.mkv", [0], (64, 64), codec="libx265", options=settings, **PQ)
    before, after = (clips.frames(path)[0].side_data for path in (source, clips.rewrite(source, name)))
    assert bytes(after["CONTENT_LIGHT_LEVEL"]) == bytes(before["CONTENT_LIGHT_LEVEL"])
    ratios = np.frombuffer(after["MASTERING_DISPLAY_METADATA"], np.int32)[:20]
    expected = [0.68, 0.32, 0.265, 0.69, 0.15, 0.06, 0.3127, 0.329, 0.0001, 1000]
    np.testing.assert_allclose(ratios[::2] / ratios[1::2], expected, atol=5e-5)


def box(kind, *parts):
    return struct.pack(">I4s", 8 + sum(map(len, parts)), kind) + b"".join(parts)


def make_spherical(path):
    """With Google's box for an equirectangular projection."""
    projection = box(b"proj", box(b"prhd", bytes(16)), box(b"equi", bytes(20)))
    return add_box(path, box(b"sv3d", box(b"svhd", bytes(5)), projection))


def add_box(path, added):
    """To the first track of an MP4 whose index comes last."""
    content = bytearray(path.read_bytes())
    at = content.rindex(b"moov")
    for kind in (b"moov", b"trak", b"mdia", b"minf", b"stbl", b"stsd", None):
        at = content.index(kind, at) if kind else at + 16  # the sample entry
        (size,) = struct.unpack_from(">I", content, at - 4)
        struct.pack_into(">I", content, at - 4, size + len(added))
    path.write_bytes(content[: at - 4 + size] + added + content[at - 4 + size :])
    return path


@pytest.mark.parametrize("codec", ["libx264", "libx265"])
@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm", "out.mov"])
def test_a_360_video_stays_one(clips, codec, name):
    source = make_spherical(clips.make("in.mp4", codec=codec, sound=None))
    frames = clips.frames(clips.rewrite(source, name))
    assert len(frames) == 12
    assert "SPHERICAL" in frames[0].side_data
    assert clips.notes == ""


@pytest.mark.parametrize("name", ["out.mp4", "out.mkv", "out.webm", "out.mov"])
def test_a_hidden_margin_stays_hidden(clips, name):
    source = clips.make("in.mp4", sound=None)
    with av.open(str(clips.rewrite(source, name))) as file:
        assert not is_cropped(file)
    add_box(source, box(b"clap", struct.pack(">8i", 48, 1, 32, 1, 0, 1, 0, 1)))
    with av.open(str(clips.rewrite(source, name))) as file:
        assert is_cropped(file)
        assert len(list(file.decode(video=0))) == 12


def test_side_by_side_is_no_sphere(clips):
    target = clips.rewrite(make_spherical(clips.make("in.mp4")), "out.mp4", side_by_side=True)
    assert "SPHERICAL" not in clips.frames(target)[0].side_data
    assert "360° projection could not be kept" in clips.notes
