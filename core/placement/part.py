"""Where on a photo the part is: what stands out, with a sharp outline, from a plain border."""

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
_SMOOTH = (8 / 255) ** 2  # a slope of one level a cell is no grain
_SMALLEST_PART = 0.0005  # of the frame
_SMALL_BOX = 0.15  # of the frame: a part in a smaller box is looked at again, closer


class View:
    """A photo, or the `box` round a small part, at map size and blurred past its texture.

    A defect's mask is painted out first. `part` is None where no part stands out, as on a texture.
    """

    def __init__(self, photo: Photo, defect: Tensor | None = None, box: Box | None = None) -> None:
        self.size = photo.size
        self.box = box or whole(photo.size)
        size = map_size(self.box)
        stride = max(1, (self.box[0].stop - self.box[0].start) // (3 * size[0]))
        rows, columns = (slice(side.start + stride // 2, side.stop, stride) for side in self.box)
        pixels = rgb(photo.pixels((rows, columns))).permute(2, 0, 1)
        small = F.adaptive_avg_pool2d(pixels, size).permute(1, 2, 0).numpy()
        self.defect = np.zeros(size, bool) if defect is None else touched(defect[self.box], size).numpy()
        hidden = ndimage.binary_dilation(self.defect) if defect is not None else self.defect
        self.grain = _grain(small @ np.full(3, 1 / 3, np.float32), hidden)
        if hidden.any() and not hidden.all():
            small = small[nearest_inside(~hidden)]
        small = ndimage.gaussian_filter(small, (0.8, 0.8, 0))
        self.colours = skimage.color.rgb2lab(small) * _LIGHTNESS_HALVED
        self.backdrop = np.median(_border(self.colours), axis=0)
        self.part = _foreground(self.colours)
        self.shadow = _shadow(small)

    @classmethod
    def of(cls, photo: Photo, defect: Tensor | None = None) -> "View":
        view = cls(photo, defect)
        if view.part is None or view.part.shape == photo.size:
            return view
        top, left, bottom, right = bounds(torch.from_numpy(view.part | view.defect))
        if (bottom - top) * (right - left) > _SMALL_BOX * view.part.size:
            return view
        down, across = np.divide(photo.size, view.part.shape)
        box = slice(int(top * down), int(bottom * down)), slice(int(left * across), int(right * across))
        margin = down * (6 + max(bottom - top, right - left) / 8)
        closer = cls(photo, defect, grown(box, margin, photo.size))
        return view if closer.part is None else closer

    def field(self, *maps: Array) -> Raster:
        return Raster(torch.from_numpy(np.stack(maps).astype(np.float32)), self.box)


def _border(image: Array) -> Array:
    return np.concatenate([image[0], image[-1], image[:, 0], image[:, -1]])


def _grain(grey: Array, hidden: Map) -> tuple[Array, Array]:
    """Which way the texture and edges run, as a vector at twice that angle. It is as long as they agree, up to 1."""
    down, across = (ndimage.sobel(grey, axis) * ~hidden for axis in (0, 1))
    products = down**2 - across**2, 2 * down * across, down**2 + across**2
    first, second, energy = (ndimage.uniform_filter(product, 9) for product in products)
    return first / (energy + _SMOOTH), second / (energy + _SMOOTH)


def _shadow(image: Array) -> Map:
    """What has the backdrop's hue, darker and no paler. On a grey backdrop that would be any grey part."""
    backdrop = np.median(_border(image), axis=0)
    if np.ptp(backdrop) < 0.15:
        return np.zeros(image.shape[:2], bool)
    ratio = (image + 0.02) / (backdrop + 0.02)
    strongest, weakest = ratio[..., backdrop.argmax()], ratio[..., backdrop.argmin()]
    return (strongest > 0.35) & (strongest < 1) & (weakest < strongest + 0.1) & (np.ptp(ratio, axis=2) < 0.35)


def _off_backdrop(colours: Array) -> Array:
    """Each cell's distance from the backdrop's colour, which may slope, or darken towards the corners."""
    rows, columns = np.meshgrid(
        *(np.linspace(-1, 1, side, dtype=np.float32) for side in colours.shape[:2]), indexing="ij"
    )
    terms = np.stack([np.ones_like(rows), rows, columns, rows**2 + columns**2], axis=2)
    edge, known = _border(colours), _border(terms)
    fitted = np.median(edge, axis=0)
    for _ in range(3):
        errors = np.linalg.norm(edge - fitted, axis=1)
        plain = errors <= np.quantile(errors, 0.7)
        weights = np.linalg.lstsq(known[plain], edge[plain], rcond=1e-2)[0]
        fitted = known @ weights
    return np.sqrt(np.square(colours - terms @ weights) @ np.ones(3, np.float32))


def _foreground(colours: Array) -> Map | None:
    if min(colours.shape[:2]) < 8:
        return None
    distance = _off_backdrop(colours)
    least = max(3 * float(np.quantile(_border(distance), 0.75)), _DISTINCT)
    cut = max(float(skimage.filters.threshold_otsu(distance)), least)
    if (part := distance > cut).mean() < _SMALLEST_PART:
        return None
    # A bold print on a pale part takes the first cut, and leaves the part itself for a second.
    if (distance[rest := ~ndimage.binary_dilation(part, iterations=3)] > least).any():
        lower = max(float(skimage.filters.threshold_otsu(distance[rest])), least)
        pale = distance > lower
        encloses = ndimage.binary_fill_holes(pale & rest)[part].mean() > 0.5
        if encloses and _is_sharp(ndimage.binary_fill_holes(pale), distance, lower):
            part, cut = pale, lower
    # A hole that shows the backdrop stays a hole; dull patches of the part itself are filled in.
    holes, count = ndimage.label(ndimage.binary_fill_holes(part) & ~part)
    sizes = np.bincount(holes.ravel())
    like_backdrop = np.bincount(holes.ravel(), distance.ravel() < cut / 2, count + 1) > sizes / 2
    part |= (holes > 0) & ~like_backdrop[holes]
    outline = part & ~ndimage.binary_erosion(part, border_value=1)
    is_margin = _border(part.astype(np.float32)).sum() > outline.sum() / 2
    return part if not is_margin and _is_sharp(part, distance, cut) else None


def _is_sharp(part: Map, distance: Array, cut: float) -> bool:
    """Uneven light makes patches too, but they have no edge."""
    outline = part & ~ndimage.binary_erosion(part, border_value=1)
    return bool(outline.any() and np.median(ndimage.morphological_gradient(distance, 7)[outline]) > 0.8 * cut)
