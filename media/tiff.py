"""What libvips leaves out of TIFF files: EXIF, and pages that differ in size."""

from collections.abc import Iterable
from pathlib import Path
from typing import Literal

from PIL import Image, TiffImagePlugin
from PIL.ExifTags import IFD, Base

from .photo import Photo

_DESCRIPTIVE = (Base.Make, Base.Model, Base.Software, Base.DateTime, Base.Artist, Base.Copyright)


def exif_of(path: Path) -> bytes | None:
    with path.open("rb") as file:
        exif = Image.Exif()
        exif.load_from_fp(file)
        kept = _about_the_photo(exif)
    if not kept:
        return None
    exif = Image.Exif()
    exif.update(kept)
    return exif.tobytes()


def write_tiff(path: Path, pages: Iterable[bytes], photo: Photo) -> None:
    """Join one-page TIFFs into one file, and give a single page the photo's EXIF."""
    if len(photo.frames) == 1:
        (page,) = pages
        path.write_bytes(page)
        if photo.exif:
            _add_exif(path, page, photo.exif)
        return
    with TiffImagePlugin.AppendingTiffWriter(path, new=True) as file:
        for page in pages:
            file.write(page)
            file.newFrame()


def _about_the_photo(exif: Image.Exif) -> dict[int, object]:
    """Without the entries on how pixels are stored, or those that hold offsets into the old file."""
    kept: dict[int, object] = {tag: exif[tag] for tag in _DESCRIPTIVE if tag in exif}
    for group in (IFD.Exif, IFD.GPSInfo):
        if entries := {k: v for k, v in exif.get_ifd(group).items() if k not in (IFD.Interop, IFD.MakerNote)}:
            kept[group] = entries
    return kept


def _add_exif(path: Path, page: bytes, exif_bytes: bytes) -> None:
    """Append a directory that also holds the EXIF entries, and point the header at it."""
    exif = Image.Exif()
    exif.load(exif_bytes)
    directory = TiffImagePlugin.ImageFileDirectory_v2(page[:8])
    directory.update(_about_the_photo(exif))
    order: Literal["little", "big"] = "little" if page.startswith(b"II") else "big"

    def entries(data: bytes, offset: int) -> dict[int, bytes]:
        starts = range(offset + 2, offset + 2 + 12 * int.from_bytes(data[offset : offset + 2], order), 12)
        return {int.from_bytes(data[start : start + 2], order): data[start : start + 12] for start in starts}

    # Entries point to their values by offsets from the file's start, so both sets stay valid where they are.
    end = len(page) + len(page) % 2
    added = directory.tobytes(end)
    merged = entries(added, 0) | entries(page, int.from_bytes(page[4:8], order))
    with path.open("r+b") as file:
        file.seek(end)
        file.write(added + len(merged).to_bytes(2, order) + b"".join(merged[tag] for tag in sorted(merged)) + bytes(4))
        file.seek(4)
        file.write((end + len(added)).to_bytes(4, order))
