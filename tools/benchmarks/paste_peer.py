"""Ultralytics' copy-paste, made to write what `paste` does: an image, a mask and a YOLO label for each sample.

It copies a defect to the coordinates that it had, so it neither looks for a place, nor relights, nor checks.
"""

from pathlib import Path
from typing import Any

import cv2
import numpy as np
from ultralytics.data.augment import CopyPaste
from ultralytics.utils.instance import Instances

from .paste_sets import GOOD, TYPE


def _labelled(image: Any, outline: Any) -> dict[str, Any]:
    points = outline.reshape(1, -1, 2).astype(np.float32)
    box = np.concatenate([points.min(1), points.max(1)], axis=1)
    instances = Instances(box, points, bbox_format="xyxy", normalized=False)
    return {"img": image, "cls": np.zeros((1, 1)), "instances": instances}


class _References:
    """The real defects, as the dataset that `CopyPaste` draws from. They are read once."""

    def __init__(self, folder: Path) -> None:
        self._found = []
        for file in sorted(folder.glob("*_mask.png")):
            (photo,) = folder.glob(file.name.replace("_mask.png", ".*"))
            mask = cv2.imread(str(file), cv2.IMREAD_GRAYSCALE)
            outlines, _ = cv2.findContours(mask, cv2.RETR_EXTERNAL, cv2.CHAIN_APPROX_SIMPLE)
            self._found.append((cv2.imread(str(photo)), max(outlines, key=cv2.contourArea)))
        self.size = (0, 0)
        """The width and height of the photo that is being drawn on, which a reference must have too."""

    def __len__(self) -> int:
        return len(self._found)

    def get_image_and_label(self, index: int) -> dict[str, Any]:
        image, outline = self._found[index]
        own_size = image.shape[1::-1]
        if own_size == self.size:
            return _labelled(image, outline)
        return _labelled(cv2.resize(image, self.size), outline * np.divide(self.size, own_size))


def generate(photos: Path, out: Path, count: int) -> None:
    """Write this many samples from a set that `paste_sets.resized` has laid out."""
    cv2.setNumThreads(1)
    references = _References(photos / TYPE)
    copy_paste = CopyPaste(references, p=1.0, mode="mixup")
    good = sorted((photos / GOOD).iterdir())
    for folder in ("images", "masks", "labels"):
        (out / folder).mkdir(parents=True)
    image, current = None, None
    for number in range(count):
        file = good[number * len(good) // count]
        if file != current:
            image, current = cv2.imread(str(file)), file
        assert image is not None
        references.size = image.shape[1], image.shape[0]
        # CopyPaste passes over a photo that has no object, so each gets an empty one in its corner.
        sample = copy_paste(_labelled(image, np.zeros((3, 2))))
        outline = sample["instances"].segments[-1]
        mask = cv2.fillPoly(np.zeros(image.shape[:2], np.uint8), [outline.astype(np.int32)], 255)
        assert mask[1:].any(), "Nothing was pasted."
        shares = " ".join(f"{value:.6f}" for value in (outline / references.size).ravel())
        (out / "labels" / f"{number}.txt").write_text(f"0 {shares}\n")
        cv2.imwrite(str(out / "masks" / f"{number}.png"), mask)
        cv2.imwrite(str(out / "images" / f"{number}.png"), sample["img"])
