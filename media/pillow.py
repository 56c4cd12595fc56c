"""Pillow images, and the two formats that libvips lacks: BMP and animated PNG."""

from dataclasses import replace
from pathlib import Path

import numpy as np
from PIL import BmpImagePlugin, Image, ImageOps, PngImagePlugin

from .formats import check_size
from .photo import Frame, Photo, to_8_bits


def frame_of(image: Image.Image) -> Frame:
    """The upright pixels of a Pillow image of any mode."""
    image = ImageOps.exif_transpose(image)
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


def read_with_pillow(path: Path, first_only: bool) -> Photo:
    with path.open("rb") as file:
        # Not Image.open, whose own pixel limit is below ours.
        is_bmp = file.peek(2).startswith(b"BM")
        image = BmpImagePlugin.BmpImageFile(file) if is_bmp else PngImagePlugin.PngImageFile(file)
        count = 1 if first_only else getattr(image, "n_frames", 1)
        check_size(image.width * image.height * count, count)
        frames, delays = [], []
        for index in range(int(count > 1 and image.info.get("default_image", False)), count):
            image.seek(index)
            frames.append(frame_of(image))
            delays.append(round(image.info.get("duration", 0)))
    photo = Photo(frames, image.info.get("icc_profile"))
    return replace(photo, delays=delays, loops=image.info.get("loop", 0)) if count > 1 else photo


def write_animated_png(path: Path, photo: Photo) -> None:
    first, *rest = (image_of(frame) for frame in photo.frames)
    options = {"duration": photo.delays or 1000, "loop": photo.loops, "icc_profile": photo.profile}
    first.save(path, "PNG", save_all=True, append_images=rest, **options)
