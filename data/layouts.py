"""Find a data set's photos as people unpack them, and pair inputs with references by name."""

import logging
import os
import re
import unicodedata
from collections import defaultdict
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from pathlib import Path, PurePosixPath
from typing import Literal, NamedTuple

from ..common.errors import LowlightError, unknown
from ..media.photos import is_photo_name

Split = Literal["train", "test"]

_SPLIT_FOLDERS = {
    "train": re.compile(r"our485|train(ing)?([-_ ]?(data|set|images))?", re.IGNORECASE),
    "test": re.compile(r"eval15|(test(ing)?|eval(uation)?)([-_ ]?(data|set|images))?", re.IGNORECASE),
    "validation": re.compile(r"val(id(ation)?)?([-_ ]?(data|set|images))?", re.IGNORECASE),
}
_ROLE_FOLDERS = {
    "low": re.compile(r"low([-_ ]?light)?|inputs?|lq", re.IGNORECASE),
    "high": re.compile(r"(high|normal)([-_ ]?light)?|targets?|references?|gt|ground[-_ ]?truth", re.IGNORECASE),
}
_ROLE_WORD = "(low|input|high|normal|target|gt)"
_ROLE_AFFIX = re.compile(rf"^{_ROLE_WORD}([-_ ]|(?=\d))|([-_ ]|(?<=\d)){_ROLE_WORD}$")


class Sample(NamedTuple):
    """A dark photo and, in a paired set, its reference. `name` is its path below the folder of inputs."""

    name: str
    low: Path
    high: Path | None


@dataclass
class Listing:
    """One split of a data set: its samples, and the files that could not be made into any."""

    samples: list[Sample] = field(default_factory=list)
    orphans: list[Path] = field(default_factory=list)
    ambiguous: list[list[Path]] = field(default_factory=list)


class _Photo(NamedTuple):
    path: Path
    split: str | None
    role: str | None
    collection: Path  # the folders above the role's that name no split: which data set this is, if there are several
    name: str


def find_samples(root: str | Path, split: Split) -> list[Sample]:
    """The samples of one split of the data set at `root`, in the order of their names.

    A folder with no named splits serves as either. Files without a partner are left out and logged as a warning.
    """
    listing = list_split(Path(root), split)
    if listing.ambiguous:
        raise LowlightError(f"cannot tell which file to pair: {abridge(listing.ambiguous[0])} have the same name")
    if not listing.samples:
        raise LowlightError(f"{root}: no input has a reference of the same name: {abridge(listing.orphans)}")
    if listing.orphans:
        logging.getLogger(__name__).warning(
            "warning: left out %d orphans with no partner: %s", len(listing.orphans), abridge(listing.orphans)
        )
    return listing.samples


def list_split(root: Path, split: Split) -> Listing:
    if split not in ("train", "test"):
        raise LowlightError(unknown("split", split, ("train", "test")))
    listings = list_splits(root)
    listing = listings.get(split) or listings.get("all")
    if listing is None:
        raise LowlightError(
            f"{root} has no {split} split, only {' and '.join(listings)}; "
            "to use one of those regardless, name that split's own folder"
        )
    return listing


def list_splits(root: Path) -> dict[str, Listing]:
    """Every split under `root`: "train", "validation" and "test" as present, or "all" if no folder names one."""
    photos = [_classify(root, path) for path in list_photos(root)]
    if any(photo.role for photo in photos):
        photos = [photo for photo in photos if photo.role]
        _check_one_collection(root, photos)

    splits: dict[str | None, list[_Photo]] = defaultdict(list)
    for photo in photos:
        splits[photo.split].append(photo)
    if unnamed := splits.pop(None, None):
        # Beside a named split, the rest can only be the split that is missing.
        missing = [split for split in ("train", "test") if split not in splits]
        if missing:
            splits[missing[0] if splits else "all"] = unnamed
    return {split: _pair(splits[split]) for split in ("all", "train", "validation", "test") if split in splits}


def list_photos(root: Path) -> list[Path]:
    """Every photo under `root`, in natural order. Links are followed; hidden files and folders are not entered."""
    if not root.is_dir():
        raise LowlightError(f"{root}: " + ("not a folder" if root.exists() else "no such folder"))
    if photos := sorted(_walk(root, frozenset()), key=natural_order):
        return photos
    raise LowlightError(f"{root}: the folder holds no photos")


def pairing_key(name: str) -> str:
    """What partners have in common: the name without its extension, letter case, or a `low` or `normal` affix."""
    path = PurePosixPath(unicodedata.normalize("NFC", name).casefold())
    return str(path.parent / _ROLE_AFFIX.sub("", path.stem))


def abridge(items: Iterable[object], most: int = 10) -> str:
    words = [str(item) for item in items]
    return ", ".join(words[:most]) + (f" and {len(words) - most} more" if len(words) > most else "")


def _walk(folder: Path, ancestors: frozenset[Path]) -> Iterator[Path]:
    real = folder.resolve()
    if real in ancestors:
        return
    for entry in list(os.scandir(folder)):
        path = Path(entry)
        if not entry.is_dir():
            if is_photo_name(path):
                yield path
        elif not entry.name.startswith((".", "__MACOSX", "@eaDir")):
            yield from _walk(path, ancestors | {real})


def natural_order(path: Path) -> tuple[list[str | int], str]:
    pieces = re.split(r"(\d+)", path.as_posix().casefold())
    return [int(piece) if index % 2 else piece for index, piece in enumerate(pieces)], path.as_posix()


def _meaning(folder: str, patterns: dict[str, re.Pattern[str]]) -> str | None:
    return next((meaning for meaning, pattern in patterns.items() if pattern.fullmatch(folder)), None)


def _classify(root: Path, path: Path) -> _Photo:
    split = role = None
    above: list[str] = []
    below: list[str] = []
    for folder in path.parent.relative_to(root).parts:
        if named := _meaning(folder, _SPLIT_FOLDERS):
            split = named
        elif named := _meaning(folder, _ROLE_FOLDERS):
            role, above, below = named, above + below, []
        else:
            below.append(folder)
    return _Photo(path, split, role, root.joinpath(*above), "/".join([*below, path.name]))


def _check_one_collection(root: Path, photos: list[_Photo]) -> None:
    collections = sorted({photo.collection for photo in photos})
    if len(collections) > 1:
        raise LowlightError(f"{root} holds several data sets; name one of them: {abridge(collections)}")
    if all(photo.role == "high" for photo in photos):
        raise LowlightError(f"{root} has references, such as {photos[0].path}, but no photos in a low/ or input/")


def _pair(photos: list[_Photo]) -> Listing:
    if all(photo.role != "high" for photo in photos):
        return Listing([Sample(photo.name, photo.path, None) for photo in photos])
    groups: dict[str, tuple[list[_Photo], list[_Photo]]] = defaultdict(lambda: ([], []))
    for photo in photos:
        groups[pairing_key(photo.name)][photo.role == "high"].append(photo)
    listing = Listing()
    for lows, highs in groups.values():
        if not lows or not highs:
            listing.orphans += [photo.path for photo in lows + highs]
        elif len(lows) == len(highs) == 1:
            listing.samples.append(Sample(lows[0].name, lows[0].path, highs[0].path))
        else:
            listing.ambiguous.append([photo.path for photo in lows + highs])
    return listing
