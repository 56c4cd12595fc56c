"""Decode a photo file. The content decides the format, not the suffix."""

import re
import struct
import zlib
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from importlib import import_module
from os import PathLike
from pathlib import Path
from types import ModuleType
from typing import BinaryIO

import pyvips

from ..common.errors import LowlightError, blamed
from . import heif, jpeg, png, raw, vips, xmp
from .exif import orientation_of
from .formats import DamagedFile, check_size, is_raw_name
from .photo import Frame, Header, Photo
from .profiles import hdr_tags

_SIGNATURES = {
    "raw": raw.SIGNATURE,
    "jpeg": rb"\xff\xd8\xff",
    "png": rb"\x89PNG",
    "tiff": rb"II[*+]\0|MM\0[*+]",
    "webp": rb"RIFF....WEBP",
    "gif": rb"GIF8[79]a",
    "heif": rb"....ftyp(hei[cxms]|hev[cxms]|m[is]f1|avi[fs])",
    "bmp": rb"BM.{12}[\x0c\x28\x34\x38\x40\x6c\x7c]\0\0\0",
}
_LOSSLESS_WEBP = re.compile(rb"VP8L....\x2f", re.DOTALL)
_DECODER_ERRORS = (
    *(pyvips.Error, struct.error, zlib.error),
    *(OSError, EOFError, SyntaxError, RuntimeError, ValueError, TypeError, LookupError),
)
# Decoders also fail on sound files that use what they lack. These words of theirs mean that the file is at fault.
_DAMAGE = re.compile(
    r"premature|truncat|corrupt|unexpected end|end of (file|stream)|not enough data|checksum|crc|read error|bad seek"
    # All that is left of a failed decode when another thread has emptied the error text, which libvips shares.
    r"|unable to write to memory\s*$",
    re.IGNORECASE,
)


def read_header(path: Path) -> Header:
    with _opened(path) as (kind, file):
        if kind in ("bmp", "apng"):
            return _module("pillow").read_header(file, kind)
        if kind == "tiff":
            return _module("tiff_reading").read_header(file)
        if kind in ("heif", "raw"):
            return (heif if kind == "heif" else raw).read_header(file)
        image = vips.load(vips.source_of(file), kind)
        frames = image.get_n_pages()
        return Header(kind, image.width * image.height * frames, frames, image.hasalpha(), image.format != "uchar")


def read_photo(path: str | PathLike[str], first_only: bool = False) -> Photo:
    """Decode `path`, upright and at its own bit depth. A damaged or oversized file is a LowlightError."""
    with _opened(Path(path)) as (kind, file):
        if kind in ("bmp", "apng"):
            photo = _module("pillow").read_photo(file, kind, first_only)
        elif kind == "tiff":
            photo = _module("tiff_reading").read_photo(file, first_only)
        elif kind in ("heif", "raw"):
            photo = (heif if kind == "heif" else raw).read_photo(file)
        else:
            photo = _read_with_vips(file, kind, first_only)
        photo = _completed(photo, file, kind)
    if photo.profile and (tags := hdr_tags(photo.profile)):
        photo = replace(photo, profile=None, colour_tags=tags)
    return _without_attachments(photo)


def _module(name: str) -> ModuleType:
    """Imported on first use, since Pillow and tifffile would slow the start of every job."""
    return import_module(f".{name}", __package__)


@contextmanager
def _opened(path: Path) -> Iterator[tuple[str, BinaryIO]]:
    # Unbuffered, because libvips moves the position that it shares with this file.
    with path.open("rb", buffering=0) as file, blamed(path):
        try:
            yield _kind(file, path), file
        except LowlightError:
            raise
        except _DECODER_ERRORS as error:
            if _DAMAGE.search(str(error)):
                raise DamagedFile(vips.reason(error)) from error
            raise LowlightError(f"cannot be decoded ({vips.reason(error)})") from error


def _kind(file: BinaryIO, path: Path) -> str:
    if not (head := file.read(64)):
        raise LowlightError("the file is empty")
    kind = next((kind for kind, signature in _SIGNATURES.items() if re.match(signature, head, re.DOTALL)), None)
    if kind in (None, "tiff") and is_raw_name(path):
        return "raw"
    if kind is None:
        raise LowlightError("not a JPEG, PNG, TIFF, WebP, HEIC, AVIF, GIF, BMP or camera raw image")
    if kind == "tiff" and _module("tiff_reading").is_camera_raw(file):
        return "raw"
    if kind == "webp" and int.from_bytes(head[4:8], "little") > path.stat().st_size:
        raise DamagedFile("it is shorter than its header says")
    return "apng" if kind == "png" and png.is_animated(file) else kind


def _read_with_vips(file: BinaryIO, kind: str, first_only: bool) -> Photo:
    image = vips.load(vips.source_of(file), kind)
    count = 1 if first_only else image.get_n_pages()
    check_size(image.width * image.height * count, count)
    photo = vips.photo_without_frames(image)
    if kind == "png":  # turned later, since its EXIF may follow the pixels
        image = image.copy()
        image.remove("orientation")
    if count == 1:
        return replace(photo, frames=[vips.decode_frame(image)])
    strip = vips.load(vips.source_of(file), kind, n=-1).copy_memory()
    pages = [strip.crop(0, page * image.height, image.width, image.height) for page in range(count)]
    return replace(
        photo, frames=list(map(vips.decode_frame, pages)), delays=strip.get("delay"), loops=strip.get("loop")
    )


def _completed(photo: Photo, file: BinaryIO, kind: str) -> Photo:
    """With what the decoder does not tell."""
    if kind == "jpeg":
        return replace(jpeg.with_segments(photo, file), lossless=False)
    if kind == "webp":
        file.seek(0)
        return replace(photo, lossless=bool(_LOSSLESS_WEBP.search(file.read())))
    if kind in ("png", "apng"):
        photo = png.with_chunks(photo, file)
        if (orientation := orientation_of(photo.metadata.exif)) not in (None, 1):
            return replace(photo, frames=[Frame.split(vips.upright(f.joined(), orientation)) for f in photo.frames])
    return photo


def _without_attachments(photo: Photo) -> Photo:
    """A phone's clip, gain map or depth map is not read, so no tag may go on announcing it."""
    if not (packet := photo.metadata.xmp):
        return photo
    photo = photo.with_notes(*(f"its {name} is dropped" for name in xmp.announced_attachments(packet)))
    return replace(photo, metadata=replace(photo.metadata, xmp=xmp.for_main_picture(packet)))
