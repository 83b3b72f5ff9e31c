"""Splits a label into its separate defects, and encodes each as COCO's run lengths or as YOLO's polygon."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage
from skimage import measure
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
        return np.diff(np.r_[0, edges, height * width]).tolist()

    def polygon(self) -> Points:
        """Return an outline of (x, y) points through the centres of the edge pixels, which OpenCV fills exactly.

        YOLO has one polygon for a defect, so each hole and further piece is joined on by a line walked there and back.
        """
        contours = measure.find_contours(np.pad(self.mask, 1).astype(float), _INSET, fully_connected="high")
        loops = [_without_repeats(contour.round() - 1) for contour in contours]
        path = _corners(_without_repeats(_joined(loops)))
        path = np.resize(path, (max(len(path), 3), 2))  # a polygon needs three points, so a dot or line repeats some
        return path[:, ::-1] + (self.left + 0.5, self.top + 0.5)


def _joined(loops: list[Points]) -> Points:
    """Join loops into one, by walking each of their bridges there and back."""
    if len(loops) == 1:
        return loops[0]
    points = np.concatenate(loops)
    owners = np.repeat(np.arange(len(loops)), [len(loop) for loop in loops])
    # The walk is a linked list of stops, each at one of the points. At first, each loop leads back to its own start.
    at = list(range(len(points)))
    starts = np.flatnonzero(np.diff(owners, prepend=-1))
    following = np.arange(1, len(points) + 1)
    following[np.r_[starts[1:], len(points)] - 1] = starts
    after = following.tolist()
    for here, there in _bridges(points, owners):
        at += [here, there]  # each end is visited once more, on the way from the other
        after += [after[here], after[there]]
        after[here], after[there] = len(at) - 1, len(at) - 2
    walk, stop = [], 0
    for _ in at:
        walk.append(at[stop])
        stop = after[stop]
    return points[walk]


def _bridges(points: Points, owners: NDArray[np.integer]) -> Iterator[tuple[int, int]]:
    """Yield the pairs of points that connect all their owners by the shortest lines.

    This is Kruskal's minimum spanning tree. Its edges all lie in the Delaunay triangulation, so only those are tried.
    """
    from scipy import spatial  # these are slow to import, and few labels need them
    from scipy.cluster.hierarchy import DisjointSet

    enough = np.resize(points, (max(len(points), 4), 2))  # Qhull needs four, and QJ lets them repeat or lie in a line
    triangles = spatial.Delaunay(enough, qhull_options="QJ").simplices % len(points)
    edges = triangles[:, [0, 1, 1, 2, 2, 0]].reshape(-1, 2)
    edges = np.unique(np.sort(edges[owners[edges[:, 0]] != owners[edges[:, 1]]], axis=1), axis=0)
    lengths = np.linalg.norm(points[edges[:, 0]] - points[edges[:, 1]], axis=1)
    edges = edges[np.argsort(lengths, kind="stable")]
    connected = DisjointSet(range(owners[-1] + 1))
    for edge, ends in zip(edges.tolist(), owners[edges].tolist(), strict=True):
        if connected.merge(*ends):
            yield edge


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
    if not label.numpy().any():
        return
    top, left, bottom, right = bounds(label)
    crop = label.numpy()[top:bottom, left:right]
    dilated = ndimage.maximum_filter(crop, GAP + 1)
    components, _ = ndimage.label(dilated, np.ones((3, 3)))
    groups = components * crop
    for number, (rows, columns) in enumerate(ndimage.find_objects(groups), 1):
        mask = groups[rows, columns] == number
        yield Instance(mask, top + rows.start, left + columns.start, (label.shape[0], label.shape[1]))
