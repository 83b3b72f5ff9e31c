"""Writes YOLO segmentation datasets, as Ultralytics reads them."""

from collections.abc import Sequence
from pathlib import Path

import yaml

from ..instances import instances
from .layout import Entry, Files, Labels, Layout


class Yolo(Layout):
    """The default folders, with a text file of polygons for each image, and a data.yaml."""

    needs_validation = True

    def beside(self, entry: Entry, labels: Labels) -> Files:
        """Return an image's label file, with a class number and a polygon for each defect. A good photo's is empty."""
        lines = []
        for kind in sorted(labels, key=self.types.index):
            for found in instances(labels[kind]):
                height, width = found.size
                normalised = found.polygon() / (width, height)
                coordinates = " ".join(f"{value:.6f}" for value in normalised.ravel())
                lines.append(f"{self.types.index(kind)} {coordinates}\n")
        return {f"labels/{entry.split}/{Path(entry.image).stem}.txt": "".join(lines).encode()}

    def index(self, folder: Path, entries: Sequence[Entry]) -> Files:
        """Return data.yaml. It has no `path` key, so the folders are found beside it wherever it is moved."""
        content = {"train": "images/train", "val": "images/val", "names": dict(enumerate(self.types))}
        return {"data.yaml": yaml.safe_dump(content, sort_keys=False).encode()}
