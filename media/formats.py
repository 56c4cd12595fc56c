"""The file formats, and what each can hold."""

from dataclasses import dataclass
from os import PathLike
from pathlib import Path

from ..common.errors import LowlightError, unknown

# The largest cameras make 400 MP by shifting the sensor. An animation's frames count together.
MAX_PIXELS = 500_000_000
MAX_FRAMES = 10_000


@dataclass(frozen=True)
class Format:
    """A photo format that can be written."""

    name: str
    suffixes: tuple[str, ...]
    max_side: int
    alpha: bool = True
    deep: bool = False  # 16 bits a channel
    frames: bool = True


JPEG = Format("JPEG", (".jpg", ".jpeg", ".jpe", ".jfif"), 65_500, alpha=False, frames=False)
PNG = Format("PNG", (".png", ".apng"), 10_000_000, deep=True)
TIFF = Format("TIFF", (".tif", ".tiff"), 10_000_000, deep=True)
WEBP = Format("WebP", (".webp",), 16_383)
GIF = Format("GIF", (".gif",), 65_535)
WRITABLE = {suffix: format for format in (JPEG, PNG, TIFF, WEBP, GIF) for suffix in format.suffixes}

READ_ONLY = {".heic", ".heif", ".hif", ".avif", ".bmp", ".mpo"}
RAW = {
    *(".dng", ".cr2", ".cr3", ".crw", ".nef", ".nrw", ".arw", ".sr2", ".srf", ".raf", ".orf", ".ori", ".rw2", ".rwl"),
    *(".pef", ".srw", ".x3f", ".3fr", ".fff", ".iiq", ".mos", ".mef", ".mrw", ".erf", ".dcr", ".kdc"),
}
VIDEO_MUXERS = {".mp4": "mp4", ".m4v": "mp4", ".mov": "mov", ".mkv": "matroska", ".webm": "webm"}
VIDEO = {
    *VIDEO_MUXERS,
    *(".avi", ".ts", ".mts", ".m2ts", ".m2t", ".mpg", ".mpeg", ".vob", ".mod", ".3gp", ".3g2", ".wmv", ".asf"),
    *(".flv", ".f4v", ".ogv", ".qt", ".mxf", ".dav", ".dv", ".h264", ".264", ".h265", ".265", ".hevc"),
    *(".mjpeg", ".mjpg", ".m2v", ".tod", ".vro", ".divx"),
}


def is_photo_name(path: str | PathLike[str]) -> bool:
    """By the suffix alone. Hidden files, such as the `._IMG_1.JPG` that a Mac leaves on a card, are not photos."""
    suffix = _visible_suffix(path)
    return suffix in WRITABLE or suffix in READ_ONLY


def is_raw_name(path: str | PathLike[str]) -> bool:
    return _visible_suffix(path) in RAW


def is_video_name(path: str | PathLike[str]) -> bool:
    return _visible_suffix(path) in VIDEO


def writable_format(suffix: str) -> Format:
    if suffix.lower() not in WRITABLE:
        raise LowlightError(f"cannot write this kind of photo: {unknown('suffix', suffix, WRITABLE)}")
    return WRITABLE[suffix.lower()]


class DamagedFile(LowlightError):
    """Only for a file that is known to be incomplete or corrupt, not for one that a decoder merely cannot read."""

    def __init__(self, reason: object) -> None:
        super().__init__(f"damaged or cut off ({reason})")


def check_size(pixels: int, frames: int = 1) -> None:
    if pixels > MAX_PIXELS:
        raise LowlightError(f"{pixels / 1e6:,.0f} megapixels is past the limit of {MAX_PIXELS // 10**6}")
    if frames > MAX_FRAMES:
        raise LowlightError(f"{frames:,} frames is past the limit of {MAX_FRAMES:,}")


def _visible_suffix(path: str | PathLike[str]) -> str:
    path = Path(path)
    return "" if path.name.startswith(".") else path.suffix.lower()
