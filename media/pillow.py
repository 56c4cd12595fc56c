"""Pillow images, and the two formats that libvips lacks: BMP and animated PNG."""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from pathlib import Path
from typing import Any

import numpy as np
from PIL import BmpImagePlugin, ExifTags, Image, ImageOps, PngImagePlugin

from .formats import check_size
from .photo import Frame, Photo, to_8_bits


def frame_of(image: Image.Image) -> Frame:
    """The pixels of a Pillow image of any mode."""
    if image.mode.startswith("I"):
        return Frame.split(np.asarray(image).clip(0, 65535).astype(np.uint16))
    if image.mode == "F":
        return Frame.split(np.array(image))
    mode = "L" if image.mode in ("1", "L", "LA", "La") else "RGB"
    return Frame.split(np.array(image.convert(mode + "A" * image.has_transparency_data)))


def image_of(frame: Frame) -> Image.Image:
    """Pillow holds more than 8 bits only for plain grey."""
    pixels = frame.joined()
    return Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else to_8_bits(pixels))


def info_of(photo: Photo) -> dict[str | tuple[int, int], Any]:
    """The profile and EXIF, as Pillow keeps them in `Image.info`."""
    info: dict[str | tuple[int, int], Any] = {"icc_profile": photo.profile} if photo.profile else {}
    if photo.exif:
        exif = Image.Exif()
        exif.load(photo.exif)
        exif.pop(ExifTags.Base.Orientation, None)
        info["exif"] = exif.tobytes()
    return info


@contextmanager
def open_with_pillow(path: Path) -> Iterator[Image.Image]:
    """Not Image.open, whose own pixel limit is below ours."""
    with path.open("rb") as file:
        yield BmpImagePlugin.BmpImageFile(file) if file.peek(2).startswith(b"BM") else PngImagePlugin.PngImageFile(file)


def read_with_pillow(path: Path, first_only: bool) -> Photo:
    with open_with_pillow(path) as image:
        count = 1 if first_only else getattr(image, "n_frames", 1)
        check_size(image.width * image.height * count, count)
        frames, delays = [], []
        for index in range(int(count > 1 and image.info.get("default_image", False)), count):
            image.seek(index)
            frames.append(frame_of(ImageOps.exif_transpose(image)))
            delays.append(round(image.info.get("duration", 0)))
    photo = Photo(frames, image.info.get("icc_profile"))
    return replace(photo, delays=delays, loops=image.info.get("loop", 0)) if count > 1 else photo


def write_animated_png(path: Path, photo: Photo) -> None:
    first, *rest = (image_of(frame) for frame in photo.frames)
    options = {"duration": photo.delays or 1000, "loop": photo.loops, "icc_profile": photo.profile}
    first.save(path, "PNG", save_all=True, append_images=rest, **options)
