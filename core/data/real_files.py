"""Keeps a dataset's real images, and the file that lists them, in step with its samples."""

from collections import Counter
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import lru_cache
from itertools import count
from pathlib import PurePosixPath

from . import manifest
from .augment import Augmentation
from .contents import is_whole
from .files import Store, remove
from .formats.layout import Entry, Layout
from .manifest import REAL
from .photos import Photo
from .real_defects import RealPhoto, copy_counts
from .sets import DefectSet, RealDefect
from .split import TRAIN


@dataclass(frozen=True)
class RealFiles:
    """A copy's name and content do not depend on how many there are, so a job that grows only adds files."""

    store: Store
    layout: Layout
    inputs: DefectSet
    share: float
    augmentation: Augmentation
    suffix: Callable[[RealDefect], str]

    def update(self, samples: Sequence[Entry]) -> None:
        """Make the folder hold the real images that go with these samples. Hold the store's lock."""
        sample_counts = Counter(kind for entry in samples if entry.split == TRAIN for kind in entry.mask_by_type)
        lines = []
        for photo, copies in copy_counts(self.inputs, sample_counts, self.share).items():
            of_photo = [self._entry(photo, number) for number in range(copies)]
            self._write_missing(photo, of_photo)
            self._remove_from(photo, copies)
            lines += [manifest.encode({**entry.record(), "reference": photo.name}) for entry in of_photo]
        if lines:
            self.store.put({REAL: lines})

    def _entry(self, photo: RealPhoto, number: int) -> Entry:
        (real, *_), *_ = photo.masks.values()
        return self.layout.real(f"{photo.digest}_{number:05d}", list(photo.masks)).ending(self.suffix(real))

    def _write_missing(self, photo: RealPhoto, entries: Sequence[Entry]) -> None:
        missing = [
            number for number, entry in enumerate(entries) if not is_whole(self.store.folder, self.layout, entry)
        ]
        if not missing:
            return
        encoded = lru_cache(1)(Photo.encoded)  # copies that are not moved are one photo
        for image in photo.copies(missing, self.augmentation, eight_bit=not self.layout.keeps_depth):
            entry = entries[image.number]
            content = encoded(image.photo, PurePosixPath(entry.image).suffix)
            self.store.put(self.layout.files(entry, content, image.labels))

    def _remove_from(self, photo: RealPhoto, first: int) -> None:
        """Remove the copies that are no longer needed, because samples have been deleted."""
        for number in count(first):
            files = [self.store.folder / path for path in self.layout.paths(self._entry(photo, number))]
            if not any(file.exists() for file in files):
                return
            for file in files:
                remove(file)
