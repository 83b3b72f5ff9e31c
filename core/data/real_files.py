"""Keeps a dataset's real images, and the file that lists them, in step with its samples."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import count

from . import manifest
from .augment import Augmentation
from .files import Store
from .formats.layout import Entry, Layout
from .manifest import REAL
from .real_defects import RealPhoto, copy_counts
from .sets import DefectSet
from .split import TRAIN


@dataclass(frozen=True)
class RealFiles:
    """A copy's name and content do not depend on how many there are, so a job that grows only adds files."""

    store: Store
    layout: Layout
    inputs: DefectSet
    share: float
    augmentation: Augmentation

    def update(self, samples: Sequence[Entry]) -> list[Entry]:
        """Make the folder hold the real images that go with these samples, and return them. Hold the store's lock."""
        sample_counts = Counter(kind for entry in samples if entry.split == TRAIN for kind in entry.mask_by_type)
        entries = []
        lines = []
        for photo, copies in copy_counts(self.inputs, sample_counts, self.share).items():
            of_photo = [self._entry(photo, number) for number in range(copies)]
            self._write_missing(photo, of_photo)
            self._remove_from(photo, copies)
            entries += of_photo
            lines += [manifest.encode({**entry.record(), "reference": photo.name}) for entry in of_photo]
        if lines:
            self.store.put({REAL: lines})
        return entries

    def _entry(self, photo: RealPhoto, number: int) -> Entry:
        return self.layout.real(f"{photo.digest}_{number:05d}", list(photo.masks))

    def _write_missing(self, photo: RealPhoto, entries: Sequence[Entry]) -> None:
        missing = [number for number, entry in enumerate(entries) if not self._is_whole(entry)]
        if not missing:
            return
        for image in photo.copies(missing, self.augmentation, eight_bit=not self.layout.keeps_depth):
            self.store.put(self.layout.files(entries[image.number], image.photo, image.labels))

    def _is_whole(self, entry: Entry) -> bool:
        return all((self.store.folder / path).exists() for path in self.layout.paths(entry))

    def _remove_from(self, photo: RealPhoto, first: int) -> None:
        """Remove the copies that are no longer needed, because samples have been deleted."""
        for number in count(first):
            files = [self.store.folder / path for path in self.layout.paths(self._entry(photo, number))]
            if not any(file.exists() for file in files):
                return
            for file in files:
                file.unlink(missing_ok=True)
