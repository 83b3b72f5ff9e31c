"""Puts a user's own photos and labels into a dataset unchanged, and holds some out if they have no split."""

import hashlib
import json
import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from pathlib import Path

from ..errors import InputError
from .choosing import drawn_on_labelled
from .collection import OwnPhoto
from .formats.layout import GENERATED, Entry, Files, Layout
from .labels import masks_of, records
from .naming import fold, is_portable, slug
from .photos import JPEG_SUFFIXES, Header, read_header
from .sets import DefectSet, RealDefect, at_scale
from .split import TRAIN, VAL

__all__ = ["OwnImage", "drawn_on_labelled", "own_images", "with_validation_side"]


def with_validation_side(inputs: DefectSet, share: float) -> DefectSet:
    """Return the set with about `share` of its photos held out, unless the user has held defects out already.

    A held-out photo is no longer a reference, nor drawn on. Each type keeps at least half of its references.
    """
    own = inputs.own
    assert own is not None
    if own.trains_on_defects and any(photo.side != TRAIN and not photo.is_good for photo in own.photos):
        return inputs
    photos = [photo if own.trains_on_defects else photo.on_side(TRAIN) for photo in own.photos]
    held = _held_out(inputs, [photo for photo in photos if photo.side == TRAIN], share)
    photos = [photo.on_side(VAL) if photo.name in held else photo for photo in photos]

    def kept(defects: Mapping[str, Sequence[RealDefect]]) -> dict[str, list[RealDefect]]:
        return {kind: [real for real in found if real.name not in held] for kind, found in defects.items()}

    good = [photo for photo in inputs.good if photo.name not in held]
    said = f"Held out for validation: {len(held)} of your {len(photos)} photos, which make no sample."
    return replace(
        inputs,
        defects=kept(inputs.defects),
        set_aside=kept(inputs.set_aside),
        good=good,
        own=replace(own, photos=photos),
        reading=[*inputs.reading, said],
    )


def _held_out(inputs: DefectSet, photos: Sequence[OwnPhoto], share: float) -> set[str]:
    """Choose the photos by their content. Copies stay together, and so do Roboflow's variants of one photo."""
    groups = defaultdict(list)
    for photo in photos:
        original, is_variant, _ = Path(photo.name).name.partition(".rf.")
        groups[hashlib.sha256(original.encode()).hexdigest() if is_variant else photo.digest].append(photo)
    # A photo's roles are the types of which it is a reference, and None if it is drawn on.
    roles: dict[str, list[str | None]] = defaultdict(list)
    for kind, found in inputs.defects.items():
        for name in {real.name for real in found}:
            roles[name].append(kind)
    for good in inputs.good:
        roles[good.name].append(None)
    totals = Counter(role for found in roles.values() for role in found)
    spare = Counter({role: total // 2 for role, total in totals.items()})

    def is_reference(key: str) -> bool:
        return any(role is not None for photo in groups[key] for role in roles[photo.name])

    order = sorted(groups, key=lambda key: (is_reference(key), key))
    held: set[str] = set()
    shown: set[str] = set()
    wanted = math.ceil(share * len(photos))
    for only_new_types in (True, False):  # so that even a small validation side shows every type
        for key in order:
            needs = Counter(role for photo in groups[key] for role in roles[photo.name])
            types = {kind for photo in groups[key] for kind in photo.types}
            is_wanted = share > 0 and bool(types - shown) if only_new_types else len(held) < wanted
            if is_wanted and needs <= spare and groups[key][0].name not in held:
                held |= {photo.name for photo in groups[key]}
                shown |= types
                spare -= needs
    return held


@dataclass(frozen=True, eq=False)
class OwnImage:
    """One of the user's photos as a dataset holds it. `white` is the set's full brightness, for a 16-bit photo."""

    photo: OwnPhoto
    stem: str
    layout: Layout
    white: int

    @cached_property
    def _header(self) -> Header | None:
        return read_header(self.photo.file) if self.photo.file else None

    @property
    def is_copy(self) -> bool:
        """Whether the file is copied byte for byte. One that a training library might misread is saved anew."""
        return self._header is not None and self._header.is_plain

    @cached_property
    def entry(self) -> Entry:
        suffix = self.photo.file.suffix if self.photo.file else ""
        if not self.is_copy:
            suffix = ".jpg" if suffix.lower() in JPEG_SUFFIXES else ".png"
        size = self._header.size if self._header else self.photo.read().size
        entry = self.layout.own(self.stem, self.photo.side, self.photo.types).ending(suffix)
        return replace(entry, labels=self.photo.labels, size=size)

    def files(self) -> Files:
        masks = masks_of(self.photo.labels) if self.entry.mask else {}
        if self.is_copy:
            assert self.photo.file is not None
            content = self.photo.file.read_bytes()
            if hashlib.sha256(content).hexdigest() != self.photo.digest:
                raise InputError(f"{self.photo.file} changed while the job ran. Put it back, or start a new dataset.")
            return self.layout.files(self.entry, content, masks)
        photo = at_scale(self.photo.read(), self.white)
        return self.layout.files(self.entry, photo if self.layout.keeps_depth else photo.eight_bit(), masks)


def own_images(inputs: DefectSet, layout: Layout, *, training: bool) -> Iterator[OwnImage]:
    """Yield the user's photos under their own names where those are free. `training` includes its side's defects."""
    assert inputs.own is not None
    stems = Counter(fold(Path(photo.name).stem) for photo in inputs.own.photos)
    white = inputs.white
    for photo in inputs.own.photos:
        stem = Path(photo.name).stem
        if stems[fold(stem)] > 1 or fold(stem).startswith(GENERATED) or not is_portable(f"{stem}.png"):
            stem = f"real_{slug(stem)}_{hashlib.sha256(photo.name.encode()).hexdigest()[:8]}"
        if training or photo.side != TRAIN or photo.is_good:
            yield OwnImage(photo, stem, layout, white)


def digest_of(images: Sequence[OwnImage]) -> str:
    """Return a hash that changes with any photo, label or side."""
    hasher = hashlib.sha256()
    for image in images:
        photo = image.photo
        hasher.update(json.dumps([photo.name, photo.side, photo.digest, records(photo.labels)]).encode())
    return hasher.hexdigest()[:16]
