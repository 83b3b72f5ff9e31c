"""A label's separate defects, and the two ways in which detectors want them written."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage, spatial
from skimage.measure import find_contours
from torch import Tensor

from .masks import bounds

GAP = 8
"""Pieces of a label with no more than this many pixels between them are one defect."""

Points = NDArray[np.floating]
_INSET = 0.98  # contours run this close to the centres of a piece's outermost pixels


@dataclass(frozen=True, eq=False)
class Instance:
    """`mask` is the tight box at `top` and `left` on a photo of `size`."""

    mask: NDArray[np.bool_]
    top: int
    left: int
    size: tuple[int, int]

    def runs(self) -> list[int]:
        """COCO's run lengths: down the columns, the background first. Its polygons lose thin lines, and holes."""
        columns, rows = np.nonzero(self.mask.T)
        places = (columns + self.left) * self.size[0] + rows + self.top
        breaks = np.flatnonzero(np.diff(places) > 1)
        edges = np.column_stack([places[np.r_[0, breaks + 1]], places[np.r_[breaks, -1]] + 1]).ravel()
        return [int(run) for run in np.diff(np.r_[0, edges, self.size[0] * self.size[1]])]

    def polygon(self) -> Points:
        """(x, y) through the centres of the edge pixels, which is what OpenCV fills exactly.

        YOLO has one polygon for a defect, so each hole and further piece hangs on a line walked there and back.
        """
        found = find_contours(np.pad(self.mask, 1).astype(float), _INSET, fully_connected="high")
        path, *rest = sorted((_distinct(contour.round() - 1) for contour in found), key=len, reverse=True)
        while rest:
            tree = spatial.KDTree(path)
            nearest = [tree.query(loop) for loop in rest]
            number = int(np.argmin([distances.min() for distances, _ in nearest]))
            start = int(nearest[number][0].argmin())
            loop, at = np.roll(rest.pop(number), -start, axis=0), int(nearest[number][1][start])
            path = np.concatenate([path[: at + 1], loop, loop[:1], path[at:]])
        path = _corners(_distinct(path))
        return np.resize(path, (max(len(path), 3), 2))[:, ::-1] + (self.left + 0.5, self.top + 0.5)


def _distinct(loop: Points) -> Points:
    moved = (loop != np.roll(loop, 1, axis=0)).any(1)
    return loop[moved] if moved.any() else loop[:1]


def _corners(loop: Points) -> Points:
    turns = (np.roll(loop, -1, axis=0) - loop != loop - np.roll(loop, 1, axis=0)).any(1)
    return loop[turns] if turns.any() else loop


def instances(label: Tensor) -> Iterator[Instance]:
    if not label.any():
        return
    top, left, bottom, right = bounds(label)
    crop = label.numpy()[top:bottom, left:right]
    groups = ndimage.label(ndimage.maximum_filter(crop, GAP + 1), np.ones((3, 3)))[0] * crop
    for number, (rows, columns) in enumerate(ndimage.find_objects(groups), 1):
        mask = groups[rows, columns] == number
        yield Instance(mask, top + rows.start, left + columns.start, (label.shape[0], label.shape[1]))
