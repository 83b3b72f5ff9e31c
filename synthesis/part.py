"""Where on a photo the part is, and where it looks like the surface round the reference defect."""

import math

import numpy as np
import skimage
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage, spatial
from torch import Tensor

from ..dataset.photos import rgb
from ..methods.cells import touched

Map = NDArray[np.bool_]
_AREA = 256**2  # maps are made at about this many pixels
_DISTINCT = 4.0  # the least CIELAB distance that counts as another colour


def map_size(size: tuple[int, ...]) -> tuple[int, int]:
    scale = min(1, math.sqrt(_AREA / (size[0] * size[1])))
    return max(1, round(size[0] * scale)), max(1, round(size[1] * scale))


class PartFinder:
    """Learns from the reference whether there is a backdrop to keep off, and which colours the defect lay among."""

    def __init__(self, pixels: Tensor, mask: Tensor) -> None:
        colours = _colours(pixels)
        defect = touched(mask, colours.shape[:2]).numpy()
        distance = ndimage.distance_transform_edt(~defect)
        near = distance < 4 + math.sqrt(defect.sum()) / 2
        # On a plain texture the only thing that stands out is the defect itself, which is not a part.
        part = _foreground(colours)
        self._on_texture = bool(not part[~near].any() and part.sum() < 1.5 * defect.sum() and defect.mean() < 0.05)
        self._on_texture |= bool(part[defect].mean() < 0.5)
        ring = near & (distance > 2)
        self._palette = colours[ring if self._on_texture else ring & part]

    def regions(self, pixels: Tensor) -> list[Map]:
        """Low-resolution maps of where a defect may go, the best first."""
        colours = _colours(pixels)
        part = np.ones(colours.shape[:2], bool) if self._on_texture else _foreground(colours)
        if not len(self._palette):
            return [part]
        palette = spatial.KDTree(self._palette[:: 1 + len(self._palette) // 256])
        distance = palette.query(colours)[0]
        return [part & (distance < max(_DISTINCT, 1.5 * np.quantile(distance[part], 0.5))), part]


def _colours(pixels: Tensor) -> NDArray[np.float32]:
    """A small CIELAB copy, blurred past its texture. Lightness counts half, since shading changes it most."""
    small = F.adaptive_avg_pool2d(rgb(pixels).permute(2, 0, 1), map_size(pixels.shape)).permute(1, 2, 0)
    return ndimage.gaussian_filter(skimage.color.rgb2lab(small.numpy()), (1, 1, 0)) * np.array([0.5, 1, 1], np.float32)


def _foreground(colours: NDArray[np.float32]) -> Map:
    """What stands out from a plain border. Without such a border, or with nothing on it, the whole frame."""
    border = np.concatenate([colours[0], colours[-1], colours[:, 0], colours[:, -1]])
    backdrop = np.median(border, axis=0)
    unevenness = np.quantile(np.linalg.norm(border - backdrop, axis=1), 0.75)
    distance = np.linalg.norm(colours - backdrop, axis=2)
    cut = max(skimage.filters.threshold_otsu(distance), 3 * unevenness, _DISTINCT / 2)
    part = distance > cut
    # A hole that shows the backdrop stays a hole; dull patches of the part itself are filled in.
    holes, count = ndimage.label(ndimage.binary_fill_holes(part) & ~part)
    like_backdrop = np.asarray(ndimage.median(distance, holes, np.arange(count + 1))) < cut / 2
    part |= (holes > 0) & ~like_backdrop[holes]
    return part if part.mean() > 0.005 else np.ones_like(part)
