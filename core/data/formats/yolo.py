"""YOLO segmentation, as Ultralytics reads it."""

from collections.abc import Sequence
from pathlib import Path

import yaml
from torch import Tensor

from ..instances import instances
from .layout import Entry, Files, Layout


class Yolo(Layout):
    needs_validation = True

    def beside(self, entry: Entry, label: Tensor | None) -> Files:
        lines = []
        for found in instances(label) if label is not None else ():
            shares = (found.polygon() / found.size[::-1]).ravel()
            lines.append(f"{self.types.index(entry.defect)} {' '.join(f'{share:.6f}' for share in shares)}\n")
        return {f"labels/{entry.split}/{Path(entry.image).stem}.txt": "".join(lines).encode()}

    def index(self, folder: Path, entries: Sequence[Entry]) -> Files:
        """With no `path`, the folders are found beside this file, wherever it is moved."""
        content = {"train": "images/train", "val": "images/val", "names": dict(enumerate(self.types))}
        return {"data.yaml": yaml.safe_dump(content, sort_keys=False).encode()}
