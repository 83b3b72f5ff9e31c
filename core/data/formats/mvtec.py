"""MVTec AD's layout, as anomalib reads it. Nothing else may lie in the product's folder."""

from ..naming import slug
from ..split import TRAIN
from .layout import Entry, Layout


class MVTec(Layout):
    needs_validation = defects_only_in_validation = True

    @property
    def category(self) -> str:
        name = slug(self.product)
        return f"{name}_part" if name.casefold() in ("inputs", "train_defects") else name

    def sample(self, defect: str, index: int, split: str) -> Entry:
        """The layout has no place for a defect on a training photo, and under test/ it would be a leak."""
        name = f"{slug(defect)}/{index:05d}"
        images, masks = f"{self.category}/test", f"{self.category}/ground_truth"
        if split == TRAIN:
            images, masks = "train_defects/images", "train_defects/masks"
        return Entry(split, f"{images}/{name}.png", defect, f"{masks}/{name}_mask.png")

    def good(self, stem: str, split: str) -> Entry:
        return Entry(split, f"{self.category}/{'train' if split == TRAIN else 'test'}/good/{stem}.png")
