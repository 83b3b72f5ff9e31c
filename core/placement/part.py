"""Finds the inspected part on a photo, as whatever stands out with a sharp outline from the photo's plain border."""

import numpy as np
import skimage
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..data.masks import bounds
from ..data.photos import Box, Photo, rgb
from ..diffusion.cells import touched
from .raster import Array, Map, Raster, grown, map_size, nearest_inside, whole

_DISTINCT = 2.0  # the least CIELAB distance that counts as another colour
_LIGHTNESS_HALVED = np.array((0.5, 1, 1), np.float32)  # shading changes lightness most
_SMOOTH = (8 / 255) ** 2  # a slope of one grey value a cell does not count as grain
_SMALLEST_PART = 0.0005  # of the frame
_SMALL_BOX = 0.15  # of the frame: a part in a smaller box is looked at again, closer


class View:
    """A coarse analysis of a photo, or of the `box` round a small part, at map size and blurred past its texture.

    If a defect's mask is given, the defect is painted out first.

    Attributes:
        defect: The cells that the defect touches.
        grain: Two maps that together give the direction of the texture and edges.
        colours: Each cell's CIELAB colour, with the lightness halved.
        backdrop: The median of those colours along the border.
        part: The cells of the part, or None if no part stands out, as on a texture.
        shadow: The cells that look like a shadow on the backdrop.
    """

    def __init__(self, photo: Photo, defect: Tensor | None = None, box: Box | None = None) -> None:
        self.size = photo.size
        self.box = box or whole(photo.size)
        size = map_size(self.box)
        small = _shrunk(photo, self.box, size)
        if defect is None:
            self.defect = np.zeros(size, bool)
            hidden = self.defect
        else:
            self.defect = touched(defect[self.box], size).numpy()
            hidden = ndimage.binary_dilation(self.defect)
        grey = small @ np.full(3, 1 / 3, np.float32)
        self.grain = _grain(grey, hidden)
        if hidden.any() and not hidden.all():
            small = small[nearest_inside(~hidden)]
        small = ndimage.gaussian_filter(small, (0.8, 0.8, 0))
        self.colours = skimage.color.rgb2lab(small) * _LIGHTNESS_HALVED
        self.backdrop = np.median(_border(self.colours), axis=0)
        self.part = _foreground(self.colours)
        self.shadow = _shadow(small)

    @classmethod
    def of(cls, photo: Photo, defect: Tensor | None = None) -> "View":
        """Return a view of the whole photo, or a closer view of the part if that fills little of the photo."""
        view = cls(photo, defect)
        if view.part is None or view.part.shape == photo.size:
            return view
        top, left, bottom, right = bounds(torch.from_numpy(view.part | view.defect))
        if (bottom - top) * (right - left) > _SMALL_BOX * view.part.size:
            return view
        cell_height, cell_width = np.divide(photo.size, view.part.shape)
        rows = slice(int(top * cell_height), int(bottom * cell_height))
        columns = slice(int(left * cell_width), int(right * cell_width))
        margin = cell_height * (6 + max(bottom - top, right - left) / 8)
        closer = cls(photo, defect, grown((rows, columns), margin, photo.size))
        return view if closer.part is None else closer

    def raster(self, *maps: Array) -> Raster:
        """Stack maps of this view's size as the channels of a raster, which can be read at points of the photo."""
        return Raster(torch.from_numpy(np.stack(maps).astype(np.float32)), self.box)


def _shrunk(photo: Photo, box: Box, size: tuple[int, int]) -> Array:
    """Return a box of the photo in RGB at `size`. Of a large photo, only about 3 x 3 pixels a cell are read."""
    stride = max(1, (box[0].stop - box[0].start) // (3 * size[0]))
    rows, columns = (slice(side.start + stride // 2, side.stop, stride) for side in box)
    pixels = rgb(photo.pixels((rows, columns))).permute(2, 0, 1)
    return F.adaptive_avg_pool2d(pixels, size).permute(1, 2, 0).numpy()


def _border(image: Array) -> Array:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _grain(grey: Array, hidden: Map) -> tuple[Array, Array]:
    """Return which way the texture and edges run, as the two components of a vector at twice that angle.

    The vector comes from the structure tensor. Its length, up to 1, says how well the nearby gradients agree.
    """
    down = np.where(hidden, 0, ndimage.sobel(grey, 0))
    across = np.where(hidden, 0, ndimage.sobel(grey, 1))
    cosine = ndimage.uniform_filter(down**2 - across**2, 9)
    sine = ndimage.uniform_filter(2 * down * across, 9)
    energy = ndimage.uniform_filter(down**2 + across**2, 9) + _SMOOTH
    return cosine / energy, sine / energy


def _shadow(image: Array) -> Map:
    """Return the cells that have the backdrop's hue, and are darker but no paler.

    On a grey backdrop that would describe any grey part, so there nothing counts as shadow.
    """
    backdrop = np.median(_border(image), axis=0)
    if np.ptp(backdrop) < 0.15:
        return np.zeros(image.shape[:2], bool)
    ratio = (image + 0.02) / (backdrop + 0.02)
    in_strongest_channel = ratio[..., backdrop.argmax()]
    in_weakest_channel = ratio[..., backdrop.argmin()]
    darker = (in_strongest_channel > 0.35) & (in_strongest_channel < 1)
    no_paler = in_weakest_channel < in_strongest_channel + 0.1
    same_hue = np.ptp(ratio, axis=2) < 0.35
    return darker & no_paler & same_hue


def _off_backdrop(colours: Array) -> Array:
    """Return each cell's distance from the backdrop's colour, which may slope, or darken towards the corners."""
    axes = [np.linspace(-1, 1, side, dtype=np.float32) for side in colours.shape[:2]]
    rows, columns = np.meshgrid(*axes, indexing="ij")
    terms = np.stack([np.ones_like(rows), rows, columns, rows**2 + columns**2], axis=2)
    border_colours = _border(colours)
    border_terms = _border(terms)
    # The part may cross the border, so each round fits only the border cells that the last round fitted best.
    fitted = np.median(border_colours, axis=0)
    for _ in range(3):
        errors = np.linalg.norm(border_colours - fitted, axis=1)
        plain = errors <= np.quantile(errors, 0.7)
        weights = np.linalg.lstsq(border_terms[plain], border_colours[plain], rcond=1e-2)[0]
        fitted = border_terms @ weights
    squared = np.square(colours - terms @ weights)
    return np.sqrt(squared @ np.ones(3, np.float32))


def _foreground(colours: Array) -> Map | None:
    """Return the cells of the part, by thresholding their distance from the backdrop, or None if there is no part."""
    if min(colours.shape[:2]) < 8:
        return None
    distance = _off_backdrop(colours)
    noise_floor = max(3 * float(np.quantile(_border(distance), 0.75)), _DISTINCT)
    threshold = max(float(skimage.filters.threshold_otsu(distance)), noise_floor)
    part = distance > threshold
    if part.mean() < _SMALLEST_PART:
        return None

    # On a pale part with bold print, the first threshold finds only the print. A lower one finds the part itself.
    rest = ~ndimage.binary_dilation(part, iterations=3)
    if (distance[rest] > noise_floor).any():
        lower = max(float(skimage.filters.threshold_otsu(distance[rest])), noise_floor)
        pale = distance > lower
        encloses_print = ndimage.binary_fill_holes(pale & rest)[part].mean() > 0.5
        if encloses_print and _is_sharp(ndimage.binary_fill_holes(pale), distance, lower):
            part = pale
            threshold = lower

    # A hole that shows the backdrop stays a hole; dull patches of the part itself are filled in.
    holes, count = ndimage.label(ndimage.binary_fill_holes(part) & ~part)
    cells_per_hole = np.bincount(holes.ravel())
    backdrop_per_hole = np.bincount(holes.ravel(), weights=distance.ravel() < threshold / 2, minlength=count + 1)
    shows_backdrop = backdrop_per_hole > cells_per_hole / 2
    part |= (holes > 0) & ~shows_backdrop[holes]

    # What runs along the photo's border for much of its outline is a margin, and not a part.
    is_margin = _border(part.astype(np.float32)).sum() > _outline(part).sum() / 2
    return part if not is_margin and _is_sharp(part, distance, threshold) else None


def _outline(part: Map) -> Map:
    """Return the part's boundary cells, not counting where the photo's border cuts it off."""
    return part & ~ndimage.binary_erosion(part, border_value=1)


def _is_sharp(part: Map, distance: Array, threshold: float) -> bool:
    """Return whether the colour changes abruptly at the part's outline. Patches of uneven light have no such edge."""
    outline = _outline(part)
    if not outline.any():
        return False
    step = ndimage.morphological_gradient(distance, 7)
    return bool(np.median(step[outline]) > 0.8 * threshold)
