"""Writes datasets as plain folders of images and masks."""

from collections.abc import Sequence
from pathlib import Path

from ..split import TEST, TRAIN, VAL
from .layout import Entry, Files, Layout


class Plain(Layout):
    """Images and masks of the same names, at the photos' own bit depth. A list names each split's images."""

    keeps_depth = True

    def _place_sample(self, defect: str, index: int, split: str) -> Entry:
        """Place a sample in images/ and its mask in masks/, whatever its split."""
        name = f"{self.stem(defect, index)}.png"
        return Entry(split, f"images/{name}", defect, f"masks/{name}")

    def _place_real(self, defect: str, stem: str) -> Entry:
        """Place a real image apart from the samples, whose folder also holds those for validation."""
        return Entry(TRAIN, f"images_real/{TRAIN}/{stem}.png", defect, f"masks_real/{TRAIN}/{stem}.png")

    def own(self, stem: str, split: str, types: Sequence[str]) -> Entry:
        """Place one of the user's photos with the real or the good images."""
        if not types:
            return self.good(stem, split)
        name = f"{split}/{stem}.png"
        return self._with_masks(Entry(split, f"images_real/{name}", types[0], f"masks_real/{name}"), stem, types)

    def index(self, folder: Path, entries: Sequence[Entry]) -> Files:
        """Return train.txt and val.txt, and test.txt if there is such a split, with an image's path on each line."""
        lists = {split: [entry.image for entry in entries if entry.split == split] for split in (TRAIN, VAL, TEST)}
        return {
            f"{split}.txt": "".join(f"{image}\n" for image in images).encode()
            for split, images in lists.items()
            if images or split != TEST
        }

    def good(self, stem: str, split: str) -> Entry:
        """Place a good photo under images_good/, apart from the samples."""
        return Entry(split, f"images_good/{split}/{stem}.png")
