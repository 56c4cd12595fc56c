import struct
import zlib
from dataclasses import replace
from io import BytesIO

import av
import numpy as np
import pytest
import pyvips
from PIL import ExifTags, Image, ImageOps, ImageSequence

from lowlight import LowlightError
from lowlight.media.photo import Frame, Photo, to_8_bits
from lowlight.media.photos import is_photo_name, read_rgb, write_rgb
from lowlight.media.reading import read_header, read_photo
from lowlight.media.writing import write_photo

DATE = "2024:05:17 23:10:00"


def noise(*shape, dtype=np.uint8):
    return np.random.default_rng(0).integers(0, np.iinfo(dtype).max, shape, dtype, endpoint=True)


def camera_exif(orientation=1):
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation], exif[ExifTags.Base.Make] = orientation, "Camera Co"
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] = DATE
    exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] = "N"
    return exif.tobytes()


@pytest.mark.parametrize("suffix", [".png", ".TIF"])
@pytest.mark.parametrize("dtype", [np.uint8, np.uint16])
@pytest.mark.parametrize("shape", [(7, 5, 1), (7, 5, 2), (1, 1, 3), (1, 4, 3), (7, 5, 4)])
def test_lossless_formats_keep_every_value(tmp_path, suffix, dtype, shape):
    pixels, path = noise(*shape, dtype=dtype), tmp_path / f"夜 [1]{suffix}"
    assert write_photo(path, Photo([Frame.split(pixels)])) == []
    np.testing.assert_array_equal(read_photo(path).frames[0].joined(), pixels, strict=True)


def test_rgb_arrays(tmp_path):
    Image.fromarray(noise(4, 6, 2)).save(tmp_path / "grey.png")
    np.testing.assert_array_equal(read_rgb(tmp_path / "grey.png"), noise(4, 6, 2)[..., [0, 0, 0]])
    write_rgb(tmp_path / "view.png", noise(4, 6, 3)[::-1])
    np.testing.assert_array_equal(Image.open(tmp_path / "view.png"), noise(4, 6, 3)[::-1])


def test_16_bits_round_to_the_nearest_of_8():
    levels = np.arange(65536, dtype=np.uint16)
    np.testing.assert_array_equal(to_8_bits(levels), np.round(levels / 257))


def test_names():
    assert all(map(is_photo_name, ["a.JPG", "b.heic", ".cache/c.png"]))
    assert not any(map(is_photo_name, ["._a.JPG", ".b.png", "notes.txt", "jpg"]))


@pytest.mark.parametrize("orientation", range(1, 9))
@pytest.mark.parametrize("suffix", [".jpg", ".png", ".webp"])
def test_orientation_is_applied_once(tmp_path, orientation, suffix):
    source = tmp_path / f"in{suffix}"
    Image.fromarray(noise(16, 24, 3)).save(source, exif=camera_exif(orientation), lossless=True)
    write_photo(tmp_path / "out.png", read_photo(source))
    shown, expected = (np.asarray(ImageOps.exif_transpose(Image.open(p)), int) for p in (tmp_path / "out.png", source))
    assert np.abs(shown - expected).max() <= 1


def test_xmp_does_not_turn_the_photo_again(tmp_path):
    xmp = b'<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:Description tiff:Orientation="6" xmp:Rating="4"/></x:xmpmeta>'
    Image.fromarray(noise(16, 24, 3)).save(tmp_path / "in.jpg", exif=camera_exif(6), xmp=xmp)
    write_photo(tmp_path / "out.jpg", read_photo(tmp_path / "in.jpg"))
    assert Image.open(tmp_path / "out.jpg").info["xmp"] == xmp.replace(b'"6"', b'"1"')


@pytest.mark.parametrize("source", ["in.jpg", "in.png", "in.tif", "in.webp"])
@pytest.mark.parametrize("target", ["out.jpg", "out.png", "out.tif", "out.webp"])
def test_profile_and_exif_survive(tmp_path, source, target):
    profile = pyvips.Image.profile_load("p3")
    Image.fromarray(noise(16, 24, 3)).save(tmp_path / source, exif=camera_exif(), icc_profile=profile)
    write_photo(tmp_path / target, read_photo(tmp_path / source))
    with Image.open(tmp_path / target) as image:
        exif = image.getexif()
        assert image.info["icc_profile"] == profile
        assert exif[ExifTags.Base.Make] == "Camera Co"
        assert exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.DateTimeOriginal] == DATE
        assert exif.get_ifd(ExifTags.IFD.GPSInfo)[ExifTags.GPS.GPSLatitudeRef] == "N"
        np.testing.assert_array_equal(image, read_rgb(tmp_path / target))


def test_the_exif_thumbnail_shows_the_new_pixels(tmp_path):
    dark = (pyvips.Image.black(64, 48, bands=3) + 10).cast("uchar").copy(interpretation="srgb")
    dark.set_type(pyvips.GValue.blob_type, "jpeg-thumbnail-data", dark.jpegsave_buffer(keep="none"))
    dark.jpegsave(tmp_path / "in.jpg")
    photo = read_photo(tmp_path / "in.jpg")
    write_photo(tmp_path / "out.jpg", replace(photo, frames=[Frame(photo.frames[0].colour * 12)]))
    thumbnail = pyvips.Image.jpegload(str(tmp_path / "out.jpg")).get("jpeg-thumbnail-data")
    assert np.mean(Image.open(BytesIO(thumbnail))) == pytest.approx(120, abs=2)


def test_palette_transparency_cmyk_and_bmp(tmp_path):
    palette = Image.fromarray(noise(8, 8, 3)).quantize(16)
    palette.save(tmp_path / "palette.png", transparency=3)
    expected = Image.open(tmp_path / "palette.png").convert("RGBA")
    np.testing.assert_array_equal(read_photo(tmp_path / "palette.png").frames[0].joined(), expected)

    Image.new("CMYK", (8, 8), (0, 255, 255, 0)).save(tmp_path / "red.jpg")
    red, green, blue = read_rgb(tmp_path / "red.jpg")[0, 0]
    assert red > 200 and max(green, blue) < 60

    Image.fromarray(noise(5, 7, 3)).save(tmp_path / "bitmap.jpg", "BMP")
    np.testing.assert_array_equal(read_rgb(tmp_path / "bitmap.jpg"), noise(5, 7, 3))


def test_avif(tmp_path):
    Image.new("RGB", (32, 16), (200, 40, 90)).save(tmp_path / "a.avif", exif=camera_exif(6))
    pixels = read_rgb(tmp_path / "a.avif")
    assert pixels.shape == (32, 16, 3)
    np.testing.assert_allclose(pixels[0, 0], (200, 40, 90), atol=3)


@pytest.mark.parametrize("source", ["in.gif", "in.webp", "in.png"])
@pytest.mark.parametrize("target", ["out.gif", "out.webp", "out.png"])
def test_an_animation_keeps_its_frames_and_timing(tmp_path, source, target):
    first, *rest = (Image.new("RGB", (12, 8), (level, 0, 0)) for level in (20, 90, 200))
    first.save(tmp_path / source, save_all=True, append_images=rest, duration=[40, 100, 70], loop=0, lossless=True)
    write_photo(tmp_path / target, read_photo(tmp_path / source))
    frames = ImageSequence.Iterator(Image.open(tmp_path / target))
    found = [(frame.convert("RGB").getpixel((0, 0))[0], frame.info["duration"]) for frame in frames]
    assert found == [(20, 40), (90, 100), (200, 70)]


def test_tiff_pages_may_differ(tmp_path):
    pages = [noise(8, 12, 3), noise(5, 4, 1, dtype=np.uint16)]
    write_photo(tmp_path / "scan.tif", Photo([Frame(page) for page in pages]))
    photo = read_photo(tmp_path / "scan.tif")
    for frame, page in zip(photo.frames, pages, strict=True):
        np.testing.assert_array_equal(frame.colour, page, strict=True)
    with pytest.raises(LowlightError, match="different sizes"):
        write_photo(tmp_path / "scan.png", photo)


def test_a_format_says_what_it_cannot_hold(tmp_path):
    assert write_photo(tmp_path / "a.jpg", Photo([Frame(noise(4, 4, 3, dtype=np.uint16))])) == [
        "reduced to 8 bits for JPEG"
    ]
    with pytest.raises(LowlightError, match="transparency"):
        write_photo(tmp_path / "b.jpg", Photo([Frame.split(noise(4, 4, 4))]))
    assert [path.name for path in tmp_path.iterdir()] == ["a.jpg"]


@pytest.mark.parametrize("suffix", [".jpg", ".png", ".tif", ".webp", ".bmp", ".gif", ".avif"])
def test_a_cut_off_file_is_refused(tmp_path, suffix):
    path = tmp_path / f"cut{suffix}"
    Image.fromarray(noise(96, 96, 3)).save(path)
    path.write_bytes(path.read_bytes()[: path.stat().st_size // 2])
    with pytest.raises(LowlightError, match=f"cut{suffix}: damaged or cut off"):
        read_rgb(path)


@pytest.mark.parametrize(("detail", "message"), [("", "damaged or cut off"), ("out of memory", "cannot be decoded")])
def test_a_failure_whose_text_another_thread_took_counts_as_damage(tmp_path, monkeypatch, detail, message):
    def fail(_):
        pyvips.vips_lib.vips_error_clear()
        raise pyvips.Error("unable to write to memory", detail)

    Image.fromarray(noise(96, 96, 3)).save(tmp_path / "a.jpg")
    monkeypatch.setattr(pyvips.Image, "write_to_memory", fail)
    with pytest.raises(LowlightError, match=message):
        read_photo(tmp_path / "a.jpg")


@pytest.mark.parametrize("read", [read_header, read_photo])
def test_a_failure_does_not_take_its_reason_from_an_earlier_file(tmp_path, read):
    for name in ("good.avif", "cut.jpg"):
        Image.fromarray(noise(96, 96, 3)).save(tmp_path / name)
    (tmp_path / "cut.jpg").write_bytes((tmp_path / "cut.jpg").read_bytes()[:2000])
    read(tmp_path / "good.avif")
    with pytest.raises(LowlightError, match="premature end of JPEG"):
        read_photo(tmp_path / "cut.jpg")


@pytest.mark.parametrize(("content", "message"), [(b"", "empty"), (b"1,2\n3,4\n", "not a JPEG"), (b"<svg/>", "not a")])
def test_other_content_is_refused(tmp_path, content, message):
    (tmp_path / "a.jpg").write_bytes(content)
    with pytest.raises(LowlightError, match=message):
        read_rgb(tmp_path / "a.jpg")


def test_the_pixel_limit_is_refused_from_the_header(tmp_path):
    path = tmp_path / "huge.png"
    Image.new("RGB", (1, 1)).save(path)
    data = path.read_bytes()
    header = b"IHDR" + struct.pack(">II", 40_000, 40_000) + data[24:29]
    path.write_bytes(data[:12] + header + struct.pack(">I", zlib.crc32(header)) + data[33:])
    with pytest.raises(LowlightError, match="1,600 megapixels is past the limit"):
        read_rgb(path)


def test_an_animated_png_says_that_it_loses_its_16_bits(tmp_path):
    with av.open(str(tmp_path / "a.png"), "w", "apng") as file:
        track = file.add_stream("apng", 10, width=8, height=6, pix_fmt="rgb48be")
        for pixels in np.random.default_rng(0).integers(0, 65536, (2, 6, 8, 3), np.uint16):
            file.mux(track.encode(av.VideoFrame.from_ndarray(pixels, "rgb48le")))
        file.mux(track.encode())
    assert read_photo(tmp_path / "a.png").notes == ("reduced to 8 bits, since it is animated",)
