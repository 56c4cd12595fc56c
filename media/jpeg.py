"""The JPEG segments that libvips leaves out or passes on unread: comments, extended XMP, Photoshop's and MPO's."""

import re
import struct
from collections.abc import Iterator
from dataclasses import replace
from io import SEEK_END
from typing import BinaryIO

from . import xmp
from .exif import TiffReader
from .photo import Metadata, Photo
from .photoshop import JPEG_PREFIX, encode_resources, read_resources

MAX_SEGMENT = 65_533
_APP1, _APP2, _APP13, _COMMENT, _START_OF_SCAN = 0xE1, 0xE2, 0xED, 0xFE, 0xDA
_XMP_PREFIX = b"http://ns.adobe.com/xap/1.0/\0"
_EXTENDED_XMP = re.compile(rb"http://ns.adobe.com/xmp/extension/\0.{36}(?P<offset>....)", re.DOTALL)
_GAIN_MAP_PREFIX = b"urn:iso:std:iso:ts:21496"
# CIPA DC-007, the Multi-Picture Format: the tag that lists a file's pictures, and two classes of picture.
_MPF_PREFIX, _MP_ENTRIES, _THUMBNAIL, _VIEW = b"MPF\0", 0xB002, 1, 2
MAX_XMP = MAX_SEGMENT - len(_XMP_PREFIX)


def with_segments(photo: Photo, file: BinaryIO) -> Photo:
    packet, resources, extension = None, [], {}
    text: dict[str, str] = {}
    pictures: list[tuple[int, int]] = []
    attachments: set[str] = set()
    for marker, data in _segments(file):
        if marker == _APP13 and data.startswith(JPEG_PREFIX):
            resources.append(data.removeprefix(JPEG_PREFIX))
        elif marker == _APP1 and data.startswith(_XMP_PREFIX):  # libvips may take the extension for it
            packet = packet or data.removeprefix(_XMP_PREFIX)
        elif marker == _APP1 and (part := _EXTENDED_XMP.match(data)):
            extension[part["offset"]] = data[part.end() :]
        elif marker == _COMMENT:
            text.setdefault("Comment", data.rstrip(b"\0").decode(errors="surrogateescape"))
        elif marker == _APP2 and data.startswith(_GAIN_MAP_PREFIX):
            photo = photo.with_notes("its HDR gain map is dropped")
            attachments.add("HDR gain map")
        elif marker == _APP2 and data.startswith(_MPF_PREFIX):
            index = data.removeprefix(_MPF_PREFIX)
            pictures += _further_pictures(index, file.tell() - len(index))
    if packet and extension:
        packet = xmp.joined(packet, b"".join(extension[offset] for offset in sorted(extension)))
    attachments |= set(xmp.announced_attachments(packet or b"")) - {"clip"}  # these get notes of their own
    size = file.seek(0, SEEK_END)  # an editor may have cut the pictures off and left their list
    classes = [kind for kind, start in pictures if kind != _THUMBNAIL and start < size]
    if _VIEW in classes or len(classes) > len(attachments):
        photo = photo.with_notes("only its main picture is kept")
    return replace(photo, metadata=Metadata(photo.metadata.exif, packet, read_resources(b"".join(resources)), text))


def insert_segments(jpeg: bytes, metadata: Metadata) -> list[bytes | memoryview]:
    """The parts of a file that also has the XMP, the resources and the comment, behind its JFIF and EXIF."""
    segments = [(_APP1, _XMP_PREFIX + metadata.xmp)] if metadata.xmp else []
    resources, room = encode_resources(metadata.photoshop), MAX_SEGMENT - len(JPEG_PREFIX)
    segments += [(_APP13, JPEG_PREFIX + resources[start : start + room]) for start in range(0, len(resources), room)]
    if comment := metadata.text.get("Comment"):
        segments.append((_COMMENT, comment.encode(errors="surrogateescape")[:MAX_SEGMENT]))
    place = 2
    while jpeg[place + 1] in (0xE0, _APP1):
        place += 2 + int.from_bytes(jpeg[place + 2 : place + 4])
    encoded = (bytes([0xFF, marker]) + (len(data) + 2).to_bytes(2) + data for marker, data in segments)
    return [jpeg[:place], *encoded, memoryview(jpeg)[place:]]


def _further_pictures(index: bytes, position: int) -> list[tuple[int, int]]:
    """The class and the place in the file of each picture but the first, from the index that lies at `position`."""
    field = TiffReader(index).fields(tags={_MP_ENTRIES}).get(_MP_ENTRIES)
    entry, table = struct.Struct(">3I4x" if index.startswith(b"MM") else "<3I4x"), field.data if field else b""
    entries = entry.iter_unpack(table[: len(table) - len(table) % entry.size])
    return [(attributes >> 16 & 0xFF, position + offset) for attributes, _, offset in entries if offset]


def _segments(file: BinaryIO) -> Iterator[tuple[int, bytes]]:
    file.seek(2)
    while byte := file.read(1):
        if byte != b"\xff":  # decoders pass over stray bytes between segments
            continue
        while (marker := file.read(1)) == b"\xff":
            pass
        if not marker or ord(marker) == _START_OF_SCAN:
            return
        yield ord(marker), file.read(max(0, int.from_bytes(file.read(2)) - 2))
