import struct
import zlib
from dataclasses import replace
from io import BytesIO
from xml.etree import ElementTree

import numpy as np
import pytest
from PIL import ExifTags, Image, IptcImagePlugin, PngImagePlugin
from skimage import data

from lowlight.media.photo import Metadata
from lowlight.media.reading import read_photo
from lowlight.media.writing import write_photo

PICTURE = Image.fromarray(data.coffee()[::16, ::16])
SUFFIXES = ["jpg", "png", "tif", "webp"]
DC = "{http://purl.org/dc/elements/1.1/}"
MOTION_PHOTO = """<x:xmpmeta xmlns:x="adobe:ns:meta/"><rdf:RDF xmlns:rdf="http://www.w3.org/1999/02/22-rdf-syntax-ns#">
<rdf:Description xmlns:C="http://ns.google.com/photos/1.0/camera/" xmlns:dc="http://purl.org/dc/elements/1.1/"
 xmlns:Container="http://ns.google.com/photos/1.0/container/" xmlns:hdrgm="http://ns.adobe.com/hdr-gain-map/1.0/"
 C:MotionPhoto="1" C:BurstID="7" hdrgm:Version="1.0"><C:MicroVideoOffset>900</C:MicroVideoOffset>
<dc:creator>Zoë</dc:creator>
<Container:Directory><rdf:Seq><rdf:li>GainMap</rdf:li></rdf:Seq></Container:Directory>
</rdf:Description></rdf:RDF></x:xmpmeta>""".encode()


def converted(source, *suffixes):
    for number, suffix in enumerate(suffixes):
        target = source.with_name(f"{number}.{suffix}")
        write_photo(target, read_photo(source))
        source = target
    return Image.open(source)


def dc_values(image, name):
    return [text for text in next(ElementTree.fromstring(image.info["xmp"]).iter(DC + name)).itertext() if text]


def resource(number, body):
    return b"8BIM" + number.to_bytes(2) + bytes(2) + len(body).to_bytes(4) + body + bytes(len(body) % 2)


@pytest.mark.parametrize("first", SUFFIXES)
@pytest.mark.parametrize("second", SUFFIXES)
def test_accented_exif_keeps_its_bytes(tmp_path, first, second):
    tags = {ExifTags.Base.Artist: "José 山田".encode(), ExifTags.Base.Copyright: "© Müller".encode("latin-1")}
    tags[ExifTags.Base.ImageDescription] = "Été (nuit)".encode()
    exif = Image.Exif()
    exif.update(tags)
    exif.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ExposureTime] = 0.25
    PICTURE.save(tmp_path / "in.jpg", exif=exif)
    found = converted(tmp_path / "in.jpg", first, second).getexif()
    assert {tag: found[tag].encode("latin-1") for tag in tags} == tags
    assert found.get_ifd(ExifTags.IFD.Exif)[ExifTags.Base.ExposureTime] == 0.25


@pytest.mark.parametrize("suffix", ["png", "tif"])
def test_an_animation_or_several_pages_keep_their_metadata(tmp_path, suffix):
    exif = Image.Exif()
    exif[ExifTags.Base.Artist] = "Zoë".encode()
    PICTURE.save(tmp_path / "in.webp", save_all=True, append_images=[PICTURE.rotate(9)], exif=exif, xmp=MOTION_PHOTO)
    image = converted(tmp_path / "in.webp", suffix)
    assert image.n_frames == 2 and image.getexif()[ExifTags.Base.Artist].encode("latin-1") == "Zoë".encode()
    assert dc_values(image, "creator") == ["Zoë"]


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_no_tag_announces_what_was_dropped(tmp_path, suffix):
    PICTURE.save(tmp_path / "in.jpg", xmp=MOTION_PHOTO)
    assert read_photo(tmp_path / "in.jpg").notes == ("its clip is dropped", "its HDR gain map is dropped")
    image = converted(tmp_path / "in.jpg", suffix)
    assert not [word for word in (b"Motion", b"Micro", b"hdrgm", b"Container", b"Gain") if word in image.info["xmp"]]
    assert dc_values(image, "creator") == ["Zoë"] and b'BurstID="7"' in image.info["xmp"]


def with_second_picture(path, kind, order, **options):
    """A JPEG whose Multi-Picture index lists another of this `kind` behind it. Returns the first one's length."""
    PICTURE.rotate(9).save(second := BytesIO(), "JPEG")

    def first(offset):
        entries = struct.pack(order + "3I4x3I4x", 0x030000, 0, 0, kind, second.tell(), offset)
        header = {"<": b"II", ">": b"MM"}[order] + struct.pack(order + "HIHHHII4x", 42, 8, 1, 0xB002, 7, 32, 26)
        segment = b"MPF\0" + header + entries
        PICTURE.save(file := BytesIO(), "JPEG", extra=b"\xff\xe2" + (len(segment) + 2).to_bytes(2) + segment, **options)
        return file.getvalue()

    draft = first(0)
    path.write_bytes(first(len(draft) - draft.index(b"MPF\0") - 4) + second.getvalue())
    return len(draft)


@pytest.mark.parametrize("order", "<>")
@pytest.mark.parametrize(
    ("kind", "options", "noted"),
    [
        (0x020002, {}, True),  # the other eye's view
        (0x020002, {"xmp": MOTION_PHOTO}, True),
        (0, {}, True),
        (0, {"xmp": MOTION_PHOTO}, False),  # the gain map, which has its own note
        (0x010002, {}, False),  # a preview
    ],
)
def test_a_second_picture_is_not_dropped_silently(tmp_path, kind, options, noted, order):
    path = tmp_path / "in.jpg"
    length = with_second_picture(path, kind, order, **options)
    assert ("only its main picture is kept" in read_photo(path).notes) == noted
    path.write_bytes(path.read_bytes()[:length])
    assert "only its main picture is kept" not in read_photo(path).notes


def test_an_mpo_in_a_folder_is_enhanced(cli, tmp_path):
    (tmp_path / "in").mkdir()
    PICTURE.save(tmp_path / "in/stereo.mpo", save_all=True, append_images=[PICTURE.rotate(9)])
    status, text = cli("enhance", tmp_path / "in", "-o", tmp_path / "out", "--model", "gamma")
    assert status == 0 and "only its main picture is kept" in text
    assert Image.open(tmp_path / "out/stereo.jpg").size == PICTURE.size


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_iptc_survives_without_photoshops_dark_thumbnail(tmp_path, suffix):
    entries = [(80, "Zoë".encode("latin-1")), (25, b"night"), (25, b"<street>")]
    iptc = b"".join(bytes([0x1C, 2, number, 0, len(text)]) + text for number, text in entries)
    segment = b"Photoshop 3.0\0" + resource(0x040C, b"old thumbnail") + resource(0x0404, iptc)
    PICTURE.save(tmp_path / "in.jpg", extra=b"\xff\xed" + (len(segment) + 2).to_bytes(2) + segment)
    if suffix in ("jpg", "tif"):
        for image in (converted(tmp_path / "in.jpg", suffix), converted(tmp_path / "in.jpg", suffix, "jpg")):
            assert IptcImagePlugin.getiptcinfo(image) == {(2, 80): entries[0][1], (2, 25): [b"night", b"<street>"]}
    else:
        image = converted(tmp_path / "in.jpg", suffix)
        assert (dc_values(image, "creator"), dc_values(image, "subject")) == (["Zoë"], ["night", "<street>"])
    assert b"old thumbnail" not in (tmp_path / f"0.{suffix}").read_bytes()


def test_png_text_and_jpeg_comments(tmp_path):
    text = PngImagePlugin.PngInfo()
    text.add_text("Author", "José", zip=True)
    text.add_itxt("Comment", "夜")
    text.add_text("parameters", "seed 3")
    PICTURE.save(tmp_path / "in.png", pnginfo=text)
    assert converted(tmp_path / "in.png", "png").text == {"Author": "José", "Comment": "夜", "parameters": "seed 3"}
    assert dc_values(converted(tmp_path / "in.png", "jpg"), "creator") == ["José"]
    assert converted(tmp_path / "in.png", "jpg", "png").text["Comment"] == "夜"
    notes = write_photo(tmp_path / "a.tif", read_photo(tmp_path / "in.png"))
    assert notes == ["only PNG holds its text named 'parameters'"]


def test_extended_xmp_is_joined_and_only_its_largest_part_is_lost_to_jpeg(tmp_path):
    more = MOTION_PHOTO.replace(b"<dc:creator>", b"<dc:source>" + b"x" * 70_000 + b"</dc:source><dc:title>")
    more = more.replace(b"</dc:creator>", b"</dc:title>")
    segments = b""
    for offset in (0, 50_000):
        part = b"http://ns.adobe.com/xmp/extension/\0" + bytes(36) + offset.to_bytes(4) + more[offset:][:50_000]
        segments += b"\xff\xe1" + (len(part) + 2).to_bytes(2) + part
    PICTURE.save(tmp_path / "in.jpg", xmp=MOTION_PHOTO, extra=segments)
    assert dc_values(converted(tmp_path / "in.jpg", "png"), "source") == ["x" * 70_000]
    image = converted(tmp_path / "in.jpg", "jpg")
    assert dc_values(image, "creator") == dc_values(image, "title") == ["Zoë"] and b"xxx" not in image.info["xmp"]


def test_exif_behind_a_pngs_pixels(tmp_path):
    exif = Image.Exif()
    exif.update({ExifTags.Base.Orientation: 6, ExifTags.Base.Make: "Camera Co"})
    PICTURE.save(tmp_path / "in.png")
    plain, chunk = (tmp_path / "in.png").read_bytes(), b"eXIf" + exif.tobytes()[6:]
    late = (len(chunk) - 4).to_bytes(4) + chunk + zlib.crc32(chunk).to_bytes(4)
    (tmp_path / "in.png").write_bytes(plain[:-12] + late + plain[-12:])
    image = converted(tmp_path / "in.png", "png")
    np.testing.assert_array_equal(image, np.rot90(PICTURE, -1))
    assert (image.getexif()[ExifTags.Base.Make], image.getexif()[ExifTags.Base.Orientation]) == ("Camera Co", 1)


@pytest.mark.parametrize("suffix", SUFFIXES)
def test_broken_or_oversized_metadata_never_costs_the_photo(tmp_path, suffix):
    PICTURE.save(tmp_path / "in.png")
    photo, random = read_photo(tmp_path / "in.png"), np.random.default_rng(0)
    exif = Image.Exif()
    exif.update({ExifTags.Base.Artist: "x" * 70_000, ExifTags.Base.Make: "Camera Co"})
    blocks = [
        exif.tobytes()[6:],
        *(b"II*\0\x08\0\0\0" + random.integers(0, 9, 200, np.uint8).tobytes() for _ in range(5)),
    ]
    for block in blocks:
        metadata = Metadata(block, b"<broken" * 10_000, text={"Author": "\0"})
        notes = write_photo(tmp_path / f"out.{suffix}", replace(photo, metadata=metadata))
        assert any("XMP is too large" in note for note in notes) == (suffix == "jpg")
        assert read_photo(tmp_path / f"out.{suffix}").frames[0].colour.shape == photo.frames[0].colour.shape
