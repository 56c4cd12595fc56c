"""Decode a photo file. The content decides the format; the suffix is not consulted."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from os import PathLike
from pathlib import Path
from typing import Any, NamedTuple

import numpy as np
import pyvips

from ..common.errors import LowlightError
from .formats import RAW, check_size
from .photo import Frame, Photo

# Every file is read once, so libvips' cache of recent results would only hold on to memory.
pyvips.cache_set_max(0)

_SIGNATURES = {
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "heif": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1|avi[fs])",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
}
_KEPT_TAGS = ("exif-", "xmp-data", "iptc-data", "png-comment-", "image-description", "jpeg-thumbnail-data")
_XMP_ORIENTATION = re.compile(rb"""(tiff:Orientation(?:=["']|>))\d""")
_LOSSLESS_WEBP = re.compile(rb"VP8L....\x2f", re.DOTALL)
_DISPLAY_P3 = 12  # colour primaries, as ITU-T H.273 numbers them


class Header(NamedTuple):
    """What can be known without decoding."""

    kind: str
    pixels: int  # of all frames
    frames: int = 1
    alpha: bool = False
    deep: bool = False


def read_header(path: Path) -> Header:
    with _opened(path) as (kind, source):
        if kind in ("bmp", "apng"):
            from .pillow import open_with_pillow

            with open_with_pillow(path) as picture:
                frames = getattr(picture, "n_frames", 1)
                return Header(kind, picture.width * picture.height * frames, frames, picture.has_transparency_data)
        image = _load(source, kind)
        frames = 1 if kind == "heif" else image.get_n_pages()
        return Header(kind, image.width * image.height * frames, frames, image.hasalpha(), image.format != "uchar")


def read_photo(path: str | PathLike[str], first_only: bool = False) -> Photo:
    """Decode `path`, upright and at its own bit depth. A damaged or oversized file is a LowlightError."""
    path = Path(path)
    with _opened(path) as (kind, source):
        if kind in ("bmp", "apng"):
            from .pillow import read_with_pillow

            return read_with_pillow(path, first_only)
        if kind == "heif":
            return _read_heif(source, path)
        photo = _read(source, kind, first_only)
        if kind == "tiff" and not first_only:
            from .tiff import exif_of

            return replace(photo, tags=photo.tags | _exif_tags(exif_of(path)))
        if kind == "webp":
            return replace(photo, lossless=bool(_LOSSLESS_WEBP.search(path.read_bytes())))
        return photo


@contextmanager
def _opened(path: Path) -> Iterator[tuple[str, pyvips.Source]]:
    with path.open("rb") as file:
        try:
            # A descriptor, because libvips takes a name that ends in [brackets] for a list of options.
            yield _kind(file.read(1 << 16), path), pyvips.Source.new_from_descriptor(file.fileno())
        except LowlightError as error:
            raise LowlightError(f"{path}: {error}") from error
        except (pyvips.Error, OSError, ValueError, EOFError, SyntaxError, RuntimeError) as error:
            raise LowlightError(f"{path}: damaged or cut off ({reason(error)})") from error


def reason(error: Exception) -> str:
    """The first line of a library's error that says something."""
    text = (error.detail or error.message) if isinstance(error, pyvips.Error) else str(error)
    return text.strip().partition("\n")[0]


def _kind(head: bytes, path: Path) -> str:
    if path.suffix.lower() in RAW:
        raise LowlightError("camera raw files are not read; develop it to a 16-bit TIFF first")
    for kind, signature in _SIGNATURES.items():
        if re.match(signature, head, re.DOTALL):
            return "apng" if kind == "png" and b"\0\0\0\x08acTL" in head.partition(b"IDAT")[0] else kind
    raise LowlightError("not a JPEG, PNG, TIFF, WebP, HEIC, AVIF, GIF or BMP image" if head else "the file is empty")


def _load(source: pyvips.Source, kind: str, **options: Any) -> pyvips.Image:
    if kind == "heif":  # a phone's grid of tiles has more parts than libheif allows by default
        image = pyvips.Image.heifload_source(source, unlimited=True)
        # libheif seeks past the end of a sound file, and libvips would give that as the next failure's reason.
        pyvips.vips_lib.vips_error_clear()
        return image
    return getattr(pyvips.Image, f"{kind}load_source")(source, access="sequential", fail_on="error", **options)


def _read(source: pyvips.Source, kind: str, first_only: bool) -> Photo:
    load = partial(_load, source, kind)
    image = load()
    count = 1 if first_only else image.get_n_pages()
    check_size(image.width * image.height * count, count)
    photo = _described(image)
    if count == 1:
        pages = [image]
    elif kind == "tiff":
        pages = [image, *(load(page=page) for page in range(1, count))]
        check_size(sum(page.width * page.height for page in pages))
    else:
        strip = load(n=-1).copy_memory()
        pages = [strip.crop(0, page * image.height, image.width, image.height) for page in range(count)]
        photo = replace(photo, delays=strip.get("delay"), loops=strip.get("loop"))
    if not _is_plain(image):
        photo = replace(photo, profile=None, notes=(f"converted from {image.interpretation.upper()} to sRGB",))
    return replace(photo, frames=[_decoded(page) for page in pages], lossless=kind != "jpeg")


def _read_heif(source: pyvips.Source, path: Path) -> Photo:
    """libvips reads the container and AV1, but its wheels have no HEVC decoder."""
    image = _load(source, "heif")
    check_size(image.width * image.height)
    photo = replace(_described(image), lossless=False)
    if image.get_n_pages() > 1:
        photo = replace(photo, notes=(f"only the main picture of its {image.get_n_pages()} is kept",))
    if image.get("heif-compression") == "av1":
        return replace(photo, frames=[_decoded(image)])

    import pi_heif

    heif = pi_heif.open_heif(path, convert_hdr_to_8bit=False)
    if photo.profile is None and heif.info.get("nclx_profile", {}).get("color_primaries") == _DISPLAY_P3:
        photo = replace(photo, profile=pyvips.Image.profile_load("p3"))
    pixels = np.array(heif)[:, : heif.size[0]]
    if pixels.dtype == np.uint16:
        pixels |= pixels >> heif.info["bit_depth"]  # pi-heif only shifts, which leaves white and opaque short of 65535
    return replace(photo, frames=[Frame.split(pixels)])


def _is_plain(image: pyvips.Image) -> bool:
    return image.interpretation in ("srgb", "rgb16", "b-w", "grey16")


def _decoded(image: pyvips.Image) -> Frame:
    if image.interpretation == "cmyk":
        depth = 8 if image.format == "uchar" else 16
        image = image.icc_transform(
            "srgb", embedded=True, input_profile="cmyk", depth=depth, black_point_compensation=True
        )
    elif image.interpretation in ("lab", "labs", "labq", "scrgb"):
        image = image.colourspace("rgb16")
    if image.format not in ("uchar", "ushort") or image.bands > 4:
        raise LowlightError(f"{image.bands} channels of {image.format} are not a photo's; save it with 8 or 16 bits")
    if image.get_typeof("orientation") and image.get("orientation") != 1:
        image = image.copy_memory().autorot()
    return Frame.split(image.numpy().reshape(image.height, image.width, image.bands))


def _exif_tags(exif: bytes | None) -> dict[str, tuple[int, Any]]:
    """libvips saves only the EXIF entries that it has parsed itself, so it is shown them in a one-pixel JPEG."""
    if not exif or len(exif) > 65_533:
        return {}
    jpeg = pyvips.Image.black(1, 1).jpegsave_buffer(keep="none")
    segment = b"\xff\xe1" + (len(exif) + 2).to_bytes(2) + exif
    return _described(pyvips.Image.jpegload_buffer(jpeg[:2] + segment + jpeg[2:])).tags


def _described(image: pyvips.Image) -> Photo:
    """Everything but the pixels. These will be turned upright, so no tag may turn them again."""
    tags = {
        name: (image.get_typeof(name), image.get(name)) for name in image.get_fields() if name.startswith(_KEPT_TAGS)
    }
    tags.pop("exif-ifd0-Orientation", None)
    if "xmp-data" in tags:
        kind, xmp = tags["xmp-data"]
        tags["xmp-data"] = kind, _XMP_ORIENTATION.sub(rb"\g<1>1", xmp)
    profile = image.get("icc-profile-data") if image.get_typeof("icc-profile-data") else None
    return Photo([], profile, tags, (image.xres, image.yres))
