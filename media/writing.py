"""Encode a photo file."""

from dataclasses import replace
from os import PathLike
from pathlib import Path

import numpy as np
import pyvips

from ..common.errors import LowlightError
from ..common.files import atomic_path
from .formats import JPEG, PNG, TIFF, WEBP, Format, writable_format
from .photo import Frame, Photo, to_8_bits
from .reading import reason

DEFAULT_QUALITY = 95
_THUMBNAIL_SIDE = 160  # what the DCF standard gives EXIF thumbnails


def write_photo(path: str | PathLike[str], photo: Photo, quality: int | None = None) -> list[str]:
    """Write `photo` atomically, in the format that the suffix names. Returns notes on what the format changed.

    `quality` is for JPEG and WebP. Without it, a photo that was stored losslessly makes a lossless WebP.
    """
    path = Path(path)
    format = writable_format(path.suffix)
    _check_fits(photo, format, path)
    animated_png = format is PNG and len(photo.frames) > 1
    quality = quality or (100 if format is WEBP and photo.lossless else DEFAULT_QUALITY)
    with atomic_path(path) as partial:
        try:
            if animated_png:
                from .pillow import write_animated_png

                write_animated_png(partial, photo)
            elif format is TIFF:
                from .tiff import write_tiff

                pages = (_image(replace(photo, frames=[frame]), TIFF) for frame in photo.frames)
                write_tiff(partial, (_encoded_tiff(page) for page in pages), photo)
            else:
                _save(partial, _image(photo, format), format, quality, keep="all" if photo.tags else "icc")
        except pyvips.Error as error:
            raise LowlightError(f"{path}: cannot be written ({reason(error)})") from error
    deep = any(frame.colour.dtype == np.uint16 for frame in photo.frames)
    return [f"reduced to 8 bits for {format.name}"] if deep and (animated_png or not format.deep) else []


def _check_fits(photo: Photo, format: Format, path: Path) -> None:
    if not format.alpha and any(_is_transparent(frame) for frame in photo.frames):
        problem = "transparency; use PNG"
    elif not format.frames and len(photo.frames) > 1:
        problem = f"{len(photo.frames)} frames; use {'WebP' if photo.delays else 'TIFF'}"
    elif format is not TIFF and len({(f.colour.shape, f.colour.dtype, f.alpha is None) for f in photo.frames}) > 1:
        problem = "pages of different sizes or kinds; use TIFF"
    elif max(photo.frames[0].colour.shape) > format.max_side:
        problem = f"a side longer than {format.max_side} pixels; use PNG"
    else:
        return
    raise LowlightError(f"{path}: {format.name} cannot hold {problem}")


def _is_transparent(frame: Frame) -> bool:
    return frame.alpha is not None and frame.alpha.min() < np.iinfo(frame.alpha.dtype).max


def as_vips(pixels: np.ndarray) -> pyvips.Image:
    """A view of (H, W, C) integer pixels as a libvips image."""
    grey, deep = pixels.shape[2] < 3, pixels.dtype == np.uint16
    interpretation = ("grey16" if grey else "rgb16") if deep else ("b-w" if grey else "srgb")
    height, width, bands = pixels.shape
    image = pyvips.Image.new_from_memory(
        np.ascontiguousarray(pixels), width, height, bands, "ushort" if deep else "uchar"
    )
    return image.copy(interpretation=interpretation)


def _image(photo: Photo, format: Format) -> pyvips.Image:
    """The frames stacked into one tall image, which is how libvips holds pages, with the metadata attached."""
    pages = [frame.joined() if format.alpha else frame.colour for frame in photo.frames]
    pixels = pages[0] if len(pages) == 1 else np.concatenate(pages)
    image = as_vips(pixels if format.deep else to_8_bits(pixels))
    image = image.copy(xres=photo.pixels_per_mm[0], yres=photo.pixels_per_mm[1])
    for name, (kind, value) in photo.tags.items():
        image.set_type(kind, name, _thumbnail(photo.frames[0]) if name == "jpeg-thumbnail-data" else value)
    image.set_type(pyvips.GValue.gint_type, "orientation", 1)
    if photo.profile:
        image.set_type(pyvips.GValue.blob_type, "icc-profile-data", photo.profile)
    if len(pages) > 1:
        image.set_type(pyvips.GValue.gint_type, "page-height", len(pages[0]))
    if photo.delays:
        image.set_type(pyvips.GValue.array_int_type, "delay", photo.delays)
        image.set_type(pyvips.GValue.gint_type, "loop", photo.loops)
    return image


def _thumbnail(frame: Frame) -> bytes:
    """A new EXIF thumbnail: file managers would go on showing the old, dark one."""
    step = max(1, min(frame.colour.shape[:2]) // (2 * _THUMBNAIL_SIDE))
    image = as_vips(to_8_bits(frame.colour[::step, ::step]))
    return image.thumbnail_image(_THUMBNAIL_SIDE, size="down").jpegsave_buffer(keep="none")


def _encoded_tiff(page: pyvips.Image) -> bytes:
    return page.tiffsave_buffer(compression="deflate", level=1, resunit="inch")


def _save(path: Path, image: pyvips.Image, format: Format, quality: int, keep: str) -> None:
    with path.open("wb") as file:
        target = pyvips.Target.new_to_descriptor(file.fileno())
        if format is JPEG:
            image.jpegsave_target(target, Q=quality, keep=keep)
        elif format is PNG:
            image.pngsave_target(target, compression=1, filter="sub", keep=keep)
        elif format is WEBP:
            image.webpsave_target(target, Q=quality, lossless=quality == 100, exact=True, effort=2, keep=keep)
        else:
            image.gifsave_target(target, keep_duplicate_frames=True, keep=keep)
