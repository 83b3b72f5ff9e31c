"""Writes datasets as plain folders of images and masks."""

from ..split import TRAIN
from .layout import Entry, Layout


class Plain(Layout):
    """Images and masks of the same names, at the photos' own bit depth. The manifest gives each one's split."""

    keeps_depth = True

    def _place_sample(self, defect: str, index: int, split: str) -> Entry:
        """Place a sample in images/ and its mask in masks/, whatever its split."""
        name = f"{self.stem(defect, index)}.png"
        return Entry(split, f"images/{name}", defect, f"masks/{name}")

    def _place_real(self, defect: str, stem: str) -> Entry:
        """Place a real image apart from the samples, whose folder also holds those for validation."""
        return Entry(TRAIN, f"images_real/{TRAIN}/{stem}.png", defect, f"masks_real/{TRAIN}/{stem}.png")

    def good(self, stem: str, split: str) -> Entry:
        """Place a good photo under images_good/, apart from the samples."""
        return Entry(split, f"images_good/{split}/{stem}.png")
