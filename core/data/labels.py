"""A label marks one defect on a photo, by a box, by polygons or by run lengths.

A user's label keeps the numbers that their file gives it, so that an export can pass it on unchanged.
"""

import math
import warnings
from collections import defaultdict
from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, field, replace
from functools import cache
from types import ModuleType
from typing import Any

import numpy as np
import torch
from torch import Tensor

from .instances import Instance, Points, instances
from .masks import bounds, union
from .photos import Box

_SLACK = 0.02  # pixels: a box that was stored as shares of the photo misses whole pixels by less than this


@cache
def supervision() -> ModuleType:
    """Import supervision, which takes a second, and which warns that it has no OpenCV although it needs none."""
    with warnings.catch_warnings():
        warnings.simplefilter("ignore")
        import supervision

    return supervision


@dataclass(frozen=True)
class Label:
    """One defect of the type `kind`, on a photo whose height and width are `size`.

    `xyxy` is its left, top, right and bottom. `segmentation` is in COCO's form, and a plain box has none.
    `yolo` is its line without the class, and `coco` its annotation's other keys, if it came from such a file.
    """

    kind: str
    size: tuple[int, int]
    xyxy: tuple[float, float, float, float]
    segmentation: Any = None
    yolo: str = ""
    coco: Mapping[str, Any] = field(default_factory=dict)
    generated: bool = False
    instance: Instance | None = field(default=None, compare=False, repr=False)  # saves decoding the run lengths

    @classmethod
    def of(cls, kind: str, found: Instance, *, generated: bool = False) -> "Label":
        """Label one defect of a mask exactly."""
        height, width = found.mask.shape
        xyxy = found.left, found.top, found.left + width, found.top + height
        runs = {"size": list(found.size), "counts": found.runs()}
        return cls(
            kind, found.size, xyxy, runs, coco={"area": int(found.mask.sum())}, generated=generated, instance=found
        )

    @property
    def box(self) -> Box:
        """The rows and columns of the photo that the label touches. There is always at least one pixel."""
        left, top, right, bottom = self.xyxy
        return _span(top, bottom, self.size[0]), _span(left, right, self.size[1])

    @property
    def is_box(self) -> bool:
        """Whether it says only where the defect is. Labelling tools also save a box as a polygon of its corners."""
        if self.segmentation is None:
            return True
        if isinstance(self.segmentation, dict) or len(self.segmentation) > 1:
            return False
        xs, ys = self.segmentation[0][::2], self.segmentation[0][1::2]
        return len(set(xs)) == len(set(ys)) == 2 and len(set(zip(xs, ys, strict=True))) == 4

    @property
    def area(self) -> float:
        if "area" in self.coco:
            return self.coco["area"]
        left, top, right, bottom = self.xyxy
        return round((right - left) * (bottom - top), 3) if self.is_box else int(self.mask().count_nonzero())

    def mask(self) -> Tensor:
        """Draw the label on the whole photo, as its own format's reader does. A box is filled."""
        if self.is_box or self.instance:
            mask = np.zeros(self.size, bool)
            mask[self.box] = self.instance.mask if self.instance else True
        elif self.yolo:
            mask = supervision().polygon_to_mask(self.polygon().astype(np.int32), self.size[::-1]) > 0
        else:
            supervision()
            from supervision.dataset.formats.coco import coco_annotations_to_masks

            annotation: Any = {"segmentation": self.segmentation}
            (mask,) = coco_annotations_to_masks([annotation], self.size[::-1], mask_rasterizer="pycocotools")
        return torch.from_numpy(np.ascontiguousarray(mask))

    def polygon(self) -> Points:
        """Return the (x, y) points of one polygon round the defect."""
        if self.instance:
            return self.instance.polygon()
        if isinstance(self.segmentation, list) and len(self.segmentation) == 1:
            return np.reshape(self.segmentation[0], (-1, 2)).astype(float)
        mask = self.mask()
        if not mask.any():
            mask[self.box] = True
        return whole_instance(mask).polygon()

    def moved(self, move: Callable[[Tensor], Tensor]) -> list["Label"]:
        """Return the labels after `move` has moved its mask, which may take it out of the frame or show it twice."""
        mask = move(self.mask())
        found = list(instances(mask))
        if len(found) > 1 and len(found) == len(list(instances(self.mask()))):
            found = [whole_instance(mask)]  # its pieces lay apart before, too
        labels = [Label.of(self.kind, one) for one in found]
        return [Label(one.kind, one.size, one.xyxy) for one in labels] if self.is_box else labels

    def record(self) -> dict[str, Any]:
        """The label as a dataset's lists store it."""
        optional = {
            "segmentation": self.segmentation,
            "yolo": self.yolo,
            "coco": self.coco,
            "generated": self.generated,
        }
        required = {"type": self.kind, "size": list(self.size), "box": list(self.xyxy)}
        return required | {key: value for key, value in optional.items() if value}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Label":
        optional = {key: record[key] for key in ("segmentation", "yolo", "coco", "generated") if key in record}
        return cls(record["type"], tuple(record["size"]), tuple(record["box"]), **optional)

    def named(self, kind: str) -> "Label":
        return self if kind == self.kind else replace(self, kind=kind)


def _span(start: float, stop: float, end: int) -> slice:
    first = min(max(math.floor(start + _SLACK), 0), end - 1)
    return slice(first, min(max(math.ceil(stop - _SLACK), first + 1), end))


def whole_instance(mask: Tensor) -> Instance:
    """Return all of a mask that is not empty as one defect, however far apart its pieces lie."""
    top, left, bottom, right = bounds(mask)
    return Instance(mask.numpy()[top:bottom, left:right], top, left, (mask.shape[0], mask.shape[1]))


def labels_of(masks: Mapping[str, Tensor], *, generated: bool = False) -> list[Label]:
    """Return a label for each separate defect in each type's mask."""
    return [Label.of(kind, found, generated=generated) for kind, mask in masks.items() for found in instances(mask)]


def masks_of(labels: Iterable[Label]) -> dict[str, Tensor]:
    """Draw labels of one photo, as a mask for each type."""
    by_type = defaultdict(list)
    for label in labels:
        by_type[label.kind].append(label)
    return {kind: union(label.mask() for label in found) for kind, found in by_type.items()}


def records(labels: Sequence[Label]) -> list[dict[str, Any]]:
    return [label.record() for label in labels]
