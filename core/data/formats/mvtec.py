"""Writes datasets in MVTec AD's layout, as anomalib reads it."""

from ..naming import slug
from ..split import TRAIN
from .layout import Entry, Layout


class MVTec(Layout):
    """A product's folder with train/, test/ and ground_truth/. Nothing else may lie in that folder."""

    needs_validation = True
    defects_only_in_validation = True

    @property
    def category(self) -> str:
        """The name of the product's folder, which must differ from the dataset's other folders."""
        name = slug(self.product)
        return f"{name}_part" if name.casefold() in ("inputs", "train_defects") else name

    def sample(self, defect: str, index: int, split: str) -> Entry:
        """Place a sample under test/, or outside the product's folder if it was drawn on a training photo.

        The layout has no place for a defect on a training photo, and under test/ it would be a leak.
        """
        name = f"{slug(defect)}/{index:05d}"
        if split == TRAIN:
            images, masks = "train_defects/images", "train_defects/masks"
        else:
            images, masks = f"{self.category}/test", f"{self.category}/ground_truth"
        return Entry(split, f"{images}/{name}.png", defect, f"{masks}/{name}_mask.png")

    def good(self, stem: str, split: str) -> Entry:
        """Place a good photo under train/good/, or under test/good/ if it is for validation."""
        subfolder = "train" if split == TRAIN else "test"
        return Entry(split, f"{self.category}/{subfolder}/good/{stem}.png")
