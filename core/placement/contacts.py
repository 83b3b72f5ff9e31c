"""Where a defect merges with a surface of its own tone, as a short does with two tracks and a chip with the backdrop.

Those contacts make the defect what it is. A short that misses a track is a spur, and one across a hole is nothing.
"""

import math
from dataclasses import dataclass

import numpy as np
import torch
from scipy import ndimage
from torch import Tensor

from ..data.photos import Box, Photo, grey_of
from .outline import Outline
from .raster import Map, beside, dilated, grown, onto, pixel_centres

_LEAST_RANGE = 0.3  # between the defect's tone and the other surface's
_SAME_TONE = 0.15  # of that range
_SPECK = 12  # a surface of fewer pixels is not counted


@dataclass(frozen=True, eq=False)
class Contacts:
    """A real defect's contacts.

    `points` lie just outside it on its own tone, in its own frame. Drawing them too keeps a contact where the new place
    is a pixel or two wider. `joined` counts the surfaces of its own tone that it joins, and `parted` the others that
    lie beside it.
    """

    points: Tensor
    is_bright: bool
    joined: int
    parted: int

    @classmethod
    def of(cls, photo: Photo, outline: Outline, defects: Tensor, reach: float) -> "Contacts | None":
        """Find the contacts within `reach` pixels, if the defect has one tone and lies at an edge of that tone."""
        box = grown(outline.box, reach + 1, photo.size)
        grey = grey_of(photo.pixels(box))
        own = onto(outline.mask, outline.box, box)
        near = torch.from_numpy(ndimage.distance_transform_edt(~own.numpy()) <= reach) & ~defects[box]
        darkest, brightest = map(float, grey.aminmax())
        tone = float(grey[own].median())
        same_tone = (grey - tone).abs() <= _SAME_TONE * (brightest - darkest)
        has_one_tone = same_tone[own].float().mean() > 0.6
        at_an_edge = brightest - darkest > _LEAST_RANGE and 0.03 < same_tone[near].float().mean() < 0.8
        is_extreme = min(tone - darkest, brightest - tone) <= _SAME_TONE * (brightest - darkest)
        if not (has_one_tone and at_an_edge and is_extreme):
            return None
        # Each pixel gives four points, so that they leave no gaps when the shape is enlarged.
        quarters = torch.cartesian_prod(*[torch.tensor([-0.25, 0.25])] * 2)
        points = (pixel_centres(box)[near & same_tone][:, None] + quarters).flatten(0, 1)
        is_bright = tone > (darkest + brightest) / 2
        joined, parted = _count_surfaces(photo, own | (near & same_tone), box, is_bright)
        return cls(outline.pose.backward(points), is_bright, joined, parted)

    def are_kept(self, photo: Photo, mask: Tensor, box: Box) -> bool:
        """Whether a mask on this box of a good photo joins and parts as many surfaces as the real defect does."""
        return _count_surfaces(photo, mask, box, self.is_bright) == (self.joined, self.parted)


def _count_surfaces(photo: Photo, mask: Tensor, box: Box, is_bright: bool) -> tuple[int, int]:
    """Count the separate surfaces that touch a mask: those of its own tone, and those of the other.

    Surfaces that meet only far from the mask count as separate.
    """
    rows, columns = mask.nonzero().unbind(1)
    extent = math.hypot(float(rows.max() - rows.min()), float(columns.max() - columns.min()))
    window = grown(box, extent, photo.size)
    grey = grey_of(photo.pixels(window)).numpy()
    inside = onto(mask, box, window).numpy()
    touching = beside(inside) & ~inside
    nearby = grey[dilated(inside, 9)]
    own_tone = (grey > (nearby.min() + nearby.max()) / 2) == is_bright

    def count(surface: Map) -> int:
        pieces, _ = ndimage.label(surface & ~inside)
        areas = np.bincount(pieces.ravel())
        return sum(1 for piece in np.unique(pieces[touching]) if piece > 0 and areas[piece] >= _SPECK)

    return count(own_tone), count(~own_tone)
