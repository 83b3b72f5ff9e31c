"""Splits a label into its separate defects, and encodes each as COCO's run lengths or as YOLO's polygon."""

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
    """One defect. `mask` is cropped to its bounding box, which starts at `top` and `left` on a photo of `size`."""

    mask: NDArray[np.bool_]
    top: int
    left: int
    size: tuple[int, int]

    def runs(self) -> list[int]:
        """Return COCO's run lengths, which go down the columns and start with the background.

        COCO also accepts polygons, but those lose thin lines and holes.
        """
        height, width = self.size
        columns, rows = np.nonzero(self.mask.T)
        offsets = (columns + self.left) * height + rows + self.top
        breaks = np.flatnonzero(np.diff(offsets) > 1)
        starts = offsets[np.r_[0, breaks + 1]]
        ends = offsets[np.r_[breaks, -1]] + 1
        edges = np.column_stack([starts, ends]).ravel()
        return [int(run) for run in np.diff(np.r_[0, edges, height * width])]

    def polygon(self) -> Points:
        """Return an outline of (x, y) points through the centres of the edge pixels, which OpenCV fills exactly.

        YOLO has one polygon for a defect, so each hole and further piece is joined on by a line walked there and back.
        """
        contours = find_contours(np.pad(self.mask, 1).astype(float), _INSET, fully_connected="high")
        loops = [_without_repeats(contour.round() - 1) for contour in contours]
        path, *rest = sorted(loops, key=len, reverse=True)
        while rest:
            tree = spatial.KDTree(path)
            matches = [tree.query(loop) for loop in rest]
            nearest = int(np.argmin([distances.min() for distances, _ in matches]))
            distances, path_indices = matches[nearest]
            start = int(distances.argmin())
            joint = int(path_indices[start])
            loop = np.roll(rest.pop(nearest), -start, axis=0)
            path = np.concatenate([path[: joint + 1], loop, loop[:1], path[joint:]])
        path = _corners(_without_repeats(path))
        path = np.resize(path, (max(len(path), 3), 2))  # a polygon needs three points, so a dot or line repeats some
        return path[:, ::-1] + (self.left + 0.5, self.top + 0.5)


def _without_repeats(loop: Points) -> Points:
    moved = (loop != np.roll(loop, 1, axis=0)).any(1)
    return loop[moved] if moved.any() else loop[:1]


def _corners(loop: Points) -> Points:
    """Keep only the points at which the loop changes direction."""
    step_in = loop - np.roll(loop, 1, axis=0)
    step_out = np.roll(loop, -1, axis=0) - loop
    turns = (step_out != step_in).any(1)
    return loop[turns] if turns.any() else loop


def instances(label: Tensor) -> Iterator[Instance]:
    """Yield the separate defects in a label. Pieces within `GAP` pixels of each other count as one."""
    if not label.any():
        return
    top, left, bottom, right = bounds(label)
    crop = label.numpy()[top:bottom, left:right]
    dilated = ndimage.maximum_filter(crop, GAP + 1)
    components, _ = ndimage.label(dilated, np.ones((3, 3)))
    groups = components * crop
    for number, (rows, columns) in enumerate(ndimage.find_objects(groups), 1):
        mask = groups[rows, columns] == number
        yield Instance(mask, top + rows.start, left + columns.start, (label.shape[0], label.shape[1]))
