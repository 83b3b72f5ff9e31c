"""Writes YOLO datasets of polygons or of boxes, as Ultralytics reads them."""

from collections.abc import Sequence
from pathlib import Path

import numpy as np
import yaml

from ..labels import Label
from ..split import TEST, TRAIN, VAL
from .layout import Entry, Files, Layout

DESCRIPTION = "data.yaml"


class Yolo(Layout):
    """The default folders, with a text file of labels for each image, and a data.yaml."""

    needs_validation = True

    def label_file(self, entry: Entry) -> str | None:
        return f"labels/{entry.split}/{Path(entry.image).stem}.txt"

    def label_text(self, labels: Sequence[Label]) -> bytes:
        """Return a line for each defect, with its class number. A good photo's file is empty."""
        is_sample = any(label.generated for label in labels)
        lines = []
        for label in labels:
            # A file that mixes boxes with polygons is corrupt to Ultralytics, so a sample's are all of one kind.
            fits = not is_sample or self.detection == (label.segmentation is None)
            values = label.yolo if label.yolo and fits else self._values(label)
            lines.append(f"{self.class_of[label.kind].number} {values}\n")
        return "".join(lines).encode()

    def _values(self, label: Label) -> str:
        height, width = label.size
        left, top, right, bottom = np.clip(label.xyxy, 0, (width, height) * 2)
        if self.detection:
            points = np.array([[(left + right) / 2, (top + bottom) / 2], [right - left, bottom - top]])
        elif label.segmentation is None:
            points = np.array([[left, top], [right, top], [right, bottom], [left, bottom]])
        else:
            points = label.polygon()
        return " ".join(f"{value:.6f}" for value in (points / (width, height)).clip(0, 1).ravel())

    def index(self, folder: Path, entries: Sequence[Entry]) -> Files:
        """Return data.yaml. It has no `path` key, so the folders are found beside it wherever it is moved."""
        sides = {entry.split for entry in entries}
        content: dict[str, object] = {TRAIN: f"images/{TRAIN}", VAL: f"images/{VAL}"}
        if TEST in sides:
            content[TEST] = f"images/{TEST}"
            if VAL not in sides:
                content[VAL] = content[TEST]  # Ultralytics insists on one
        content["names"] = {one.number: one.name for one in self.all_classes if one.number is not None}
        return {DESCRIPTION: yaml.safe_dump(content, sort_keys=False).encode()}
