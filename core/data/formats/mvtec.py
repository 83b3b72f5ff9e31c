"""Writes datasets in MVTec AD's layout, as anomalib reads it."""

from ..naming import slug
from ..split import TRAIN
from .layout import MASKS_BY_TYPE, Entry, Layout

_TRAIN_DEFECTS = "train_defects"


class MVTec(Layout):
    """A product's folder with train/, test/ and ground_truth/. Nothing else may lie in that folder."""

    needs_validation = True
    defects_only_in_validation = True

    @property
    def category(self) -> str:
        """The name of the product's folder, which must differ from the dataset's other folders."""
        name = slug(self.product)
        return f"{name}_part" if name.casefold() in ("inputs", _TRAIN_DEFECTS, MASKS_BY_TYPE) else name

    def _place_sample(self, defect: str, index: int, split: str) -> Entry:
        """Place a sample under test/, or outside the product's folder if it was drawn on a training photo.

        The layout has no place for a defect on a training photo, and under test/ it would be a leak.
        """
        return self._place(defect, f"{index:05d}", split)

    def _place_real(self, defect: str, stem: str) -> Entry:
        """Place a real image outside the product's folder, with the other defects that are for training."""
        return self._place(defect, stem, TRAIN)

    def _place(self, defect: str, stem: str, split: str) -> Entry:
        name = f"{slug(defect)}/{stem}"
        if split == TRAIN:
            images, masks = f"{_TRAIN_DEFECTS}/images", f"{_TRAIN_DEFECTS}/masks"
        else:
            images, masks = f"{self.category}/test", f"{self.category}/ground_truth"
        return Entry(split, f"{images}/{name}.png", defect, f"{masks}/{name}_mask.png")

    def good(self, stem: str, split: str) -> Entry:
        """Place a good photo under train/good/, or under test/good/ if it is for validation."""
        subfolder = "train" if split == TRAIN else "test"
        return Entry(split, f"{self.category}/{subfolder}/good/{stem}.png")
