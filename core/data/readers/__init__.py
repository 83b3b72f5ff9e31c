"""Reads a user's dataset in whichever format it has. Each format's reader is in a file of its own."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Protocol

from ...errors import InputError
from ..collection import COCO, MASKS, VOC, YOLO, Collection, DefectClass
from ..naming import comma_list
from .coco import CocoReader
from .inventory import Inventory
from .listing import Listing
from .voc import VocReader
from .yolo import YoloReader


class Reader(Protocol):
    def count(self) -> int:
        """The number of photos that this format labels in the folder, which is cheap to find."""

    def read(self) -> Collection:
        """Read the folder. The errors of single files go to the listing's `problems`."""


def read_collection(listing: Listing, default: str) -> Collection:
    """Read a folder in the format that labels the most photos. `default` is the type of defects that have no name."""
    readers: dict[str, Reader] = {
        MASKS: Inventory(listing, default),
        COCO: CocoReader(listing),
        YOLO: YoloReader(listing),
        VOC: VocReader(listing),
    }
    layout = listing.options.layout
    counts = {name: reader.count() for name, reader in readers.items() if layout in ("auto", name)}
    chosen = max(counts, key=lambda name: counts[name])
    found = readers[chosen].read()
    listing.problems.require_none()
    if chosen != MASKS:
        found = _with_unlabelled(found, listing)
    notes = [
        *(
            f"The folder also holds {name} labels. --layout {name} reads those."
            for name in counts
            if counts[name] and name != chosen
        ),
        *found.notes,
        *(f"Left out: {file.name} is in a format that cannot be read." for file in listing.unreadable),
    ]
    found = replace(found, notes=notes, root=listing.root)
    return _renamed(found, comma_list(listing.options.classes))


def _with_unlabelled(found: Collection, listing: Listing) -> Collection:
    """Of the photos that no label file mentions, add those in a folder of good ones, and note the others."""
    known = {photo.name for photo in found.photos}
    others = [photo for photo in listing.pictures if photo.name not in known and not photo.is_mask]
    filed = [replace(listing.own_photo(photo), good_place=photo.good_place) for photo in others if photo.good_folder]
    # A copy that lacks its original's labels would teach the opposite of them.
    lengths = {photo.length for photo in filed}
    labelled = {photo.digest for photo in found.photos if filed and photo.given and photo.length in lengths}
    good = [photo for photo in filed if not (labelled and photo.digest in labelled)]
    notes = [
        f"Left out: {photo.name} is a copy of a labelled photo."
        for photo in filed
        if labelled and photo.digest in labelled
    ]
    notes += [f"Left out: {photo.name} has no usable label file." for photo in others if not photo.good_folder]
    return replace(found, photos=[*found.photos, *good], notes=[*found.notes, *notes])


def _renamed(found: Collection, entries: Sequence[str]) -> Collection:
    """Apply the user's names, which are either all in order or pairs such as 2=dent."""
    classes = [one for one in found.classes if one.number is not None]
    if not entries or not classes:
        return found
    have = ", ".join(one.name for one in classes)
    if not any("=" in entry for entry in entries):
        if len(entries) != len(classes):
            raise InputError(f"{len(entries)} classes are named, but there are {len(classes)}: {have}. Name each.")
        names = dict(zip((one.name for one in classes), entries, strict=True))
    else:
        by_key = {_key(one, found.layout): one.name for one in classes} | {one.name: one.name for one in classes}
        names = {}
        for entry in entries:
            key, _, name = (part.strip() for part in entry.partition("="))
            if key not in by_key or not name:
                raise InputError(f"{entry!r} renames no class. Write NUMBER=NAME or OLD=NEW. The classes are {have}.")
            names[by_key[key]] = name
    renamed = found.renamed(names)
    kept = [one.name for one in renamed.classes if one.number is not None]
    if len(set(kept)) < len(kept):
        raise InputError("Two classes would have the same name, but keep their own numbers. Give each its own name.")
    return renamed


def _key(one: DefectClass, layout: str) -> str:
    """The number by which the user's own files know a class. That of a mask's class ends its name."""
    if layout == MASKS:
        return one.name.rpartition("_")[2]
    return str(one.category if layout == COCO else one.number)
