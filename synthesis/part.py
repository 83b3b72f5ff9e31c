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


class PartFinder:
    """Learns from the reference whether there is a backdrop to keep off, and which colours the defect lay among."""

    def __init__(self, pixels: Tensor, mask: Tensor) -> None:
        view = _View(pixels, mask)
        defect = view.defect
        distance = ndimage.distance_transform_edt(~defect)
        near = distance < 4 + math.sqrt(defect.sum()) / 2
        # On a plain texture, all that stands out is the defect, which is not a part.
        only_defect = not view.part[~near].any() and view.part.sum() < 1.5 * defect.sum() and defect.mean() < 0.05
        self._fills_frame = only_defect or view.part.all() or view.part[defect].mean() < 0.5
        # A part in the backdrop's own hue looks like a shadow, so there shadows cannot be told.
        self._tells_shadows = not self._fills_frame and view.shadow[near & view.part].mean() < 0.5
        self._palette = view.colours[near & (distance > 2) & self._parts(view)[0]]

    def regions(self, pixels: Tensor) -> list[Map]:
        """Low-resolution maps of where a defect may go, the best first."""
        view = _View(pixels)
        parts = self._parts(view)
        if not len(self._palette):
            return parts
        distance = spatial.KDTree(self._palette[:: 1 + len(self._palette) // 256]).query(view.colours)[0]
        return [parts[0] & (distance < max(_DISTINCT, 1.5 * np.median(distance[parts[0]]))), *parts]

    def _parts(self, view: "_View") -> list[Map]:
        if self._fills_frame:
            return [np.ones_like(view.part)]
        lit = view.part & ~view.shadow
        return [lit, view.part] if self._tells_shadows and lit.any() else [view.part]


class _View:
    """A photo at map size, blurred past its texture."""

    def __init__(self, pixels: Tensor, mask: Tensor | None = None) -> None:
        height, width = pixels.shape[:2]
        scale = min(1, math.sqrt(_AREA / (height * width)))
        size = max(1, round(height * scale)), max(1, round(width * scale))
        small = F.adaptive_avg_pool2d(rgb(pixels).permute(2, 0, 1), size).permute(1, 2, 0).numpy()
        small = ndimage.gaussian_filter(small, (1, 1, 0))
        self.colours = skimage.color.rgb2lab(small) * (0.5, 1, 1)  # shading changes lightness most, so it counts half
        self.defect = np.zeros(size, bool) if mask is None else touched(mask, size).numpy()
        self.part = _foreground(self.colours, self.defect)
        self.shadow = _shadow(small)


def _border(image: NDArray[np.floating]) -> NDArray[np.floating]:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _shadow(image: NDArray[np.floating]) -> Map:
    """What has the backdrop's hue, darker and no paler. On a grey backdrop that would be any grey part."""
    backdrop = np.median(_border(image), axis=0)
    if np.ptp(backdrop) < 0.15:
        return np.zeros(image.shape[:2], bool)
    ratio = (image + 0.02) / (backdrop + 0.02)
    strongest, weakest = ratio[..., backdrop.argmax()], ratio[..., backdrop.argmin()]
    return (strongest > 0.35) & (strongest < 1) & (weakest < strongest + 0.1) & (np.ptp(ratio, axis=2) < 0.35)


def _foreground(colours: NDArray[np.floating], defect: Map) -> Map:
    """What stands out from a plain border. Without such a border, or with nothing on it, the whole frame."""
    border = _border(colours)
    backdrop = np.median(border, axis=0)
    unevenness = np.quantile(np.linalg.norm(border - backdrop, axis=1), 0.75)
    distance = np.linalg.norm(colours - backdrop, axis=2)
    # The cut is chosen without the defect, since a bold one would outshine the part.
    sound = np.where(ndimage.binary_dilation(defect, iterations=2), 0, distance)
    cut = max(skimage.filters.threshold_otsu(sound), 3 * unevenness, _DISTINCT / 2)
    part = distance > cut
    # A hole that shows the backdrop stays a hole; dull patches of the part itself are filled in.
    holes, count = ndimage.label(ndimage.binary_fill_holes(part) & ~part)
    like_backdrop = np.asarray(ndimage.median(distance, holes, np.arange(count + 1))) < cut / 2
    part |= (holes > 0) & ~like_backdrop[holes]
    return part if part.mean() > 0.005 else np.ones_like(part)
