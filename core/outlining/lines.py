"""Finds a crack or a scratch: a thin line that runs along its box and leaves most of the box good surface."""

import math
from collections.abc import Iterator
from dataclasses import dataclass
from functools import cache

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from skimage.filters import apply_hysteresis_threshold
from torch import Tensor

from .crop import Crop, Mask, Values, resized

_SCALES = (1, 2, 4)  # the lengths below are in pixels at scale 1, which finds lines of up to 4 px across
_ALONG, _ACROSS = 3.5, 0.8  # the standard deviations of a stroke
_FLANK = 3
_RADIUS = 8
_DIRECTIONS = 12
_SHORTEST_BOX = 20
_SHORTEST_PIECE = 16
_LEAST_NOISE = 0.002
_FAINT, _CLEAR = 3, 5  # the thresholds of hysteresis, in standard deviations of the texture
_UNMISTAKABLE = 15  # a stronger line than this is no likelier to be the defect
_LEAST_SPAN = 0.5  # of the box's longer side
_LEAST_DOMINANCE = 2.3  # a pixel is odd unless the line differs from the surface this many times as much as it does
_MOST_ODD = 0.2  # of the pixels beside a line, and of the region
_MOST_MARKED = 0.2  # of a surface that is plain but for its markings
_MOST_CLUTTER = 0.4  # of a surface on which one line can stand out
_RUNS_ON = 0.25  # the share of a marking that lies outside every box
_QUIET = 0.1  # the texture's amplitude, as a share of the line's depth
_SAME = 0.7  # a region with a higher IoU with the line is that line already


@dataclass(frozen=True, eq=False)
class _Line:
    """A line's `mask` in the box. `depth` is how far its brightness lies from that of the surface beside it."""

    mask: Mask
    scale: int
    depth: float
    score: float


def narrowed(crop: Crop, region: Mask) -> Mask:
    """Return the line in the box if the rest of `region` is plain surface, and otherwise the region."""
    lines = sorted(_lines(crop), key=lambda line: -line.score)
    for line in lines:
        if line.score >= lines[0].score / 2 and _dominates(line, crop, region):
            return region if (line.mask & region).sum() > _SAME * (line.mask | region).sum() else line.mask
    return region


def _lines(crop: Crop) -> Iterator[_Line]:
    """Yield the dark line and the light line of each scale, if they run along enough of the box."""
    grey = crop.pixels.mean(2)
    length = max(crop.box_size)
    across = int(np.argmin(crop.box_size))
    for scale in (scale for scale in _SCALES if length >= _SHORTEST_BOX * scale):
        shortest = max(0.15 * length, _SHORTEST_PIECE * scale)
        for sign, ridges in zip((-1, 1), _ridges(grey, scale), strict=True):
            peak = np.percentile(ridges[crop.box].max(across), 75)
            marked = apply_hysteresis_threshold(ridges, max(_FAINT, 0.25 * peak), max(_CLEAR, 0.6 * peak))
            spine = _long_pieces(marked[crop.box], shortest, scale)
            span = spine.any(across).mean()
            if span < _LEAST_SPAN:
                continue
            # A line that is as common outside the box, such as road paint, is less likely to be what was boxed.
            outside = (_long_pieces(marked, shortest, scale) & crop.surface).sum() / spine.sum()
            strength = min(np.median(ridges[crop.box][spine]), _UNMISTAKABLE)
            score = span * math.log(strength) / (1 + outside)
            tone = sign * ndimage.gaussian_filter(grey, 0.7 * scale)
            depth = float(np.median(_depths(tone, scale)[crop.box][spine]))
            mask = _widened(spine, _depths(_sharpest(sign * grey, scale, depth), scale)[crop.box], scale)
            if mask.any():
                yield _Line(mask, scale, depth, score)


def _depths(tone: Values, scale: int) -> Values:
    """Return the top-hat transform: how far each pixel rises above the surface on either side of it."""
    return tone - ndimage.grey_opening(tone, 8 * scale + 1)


def _sharpest(tone: Values, scale: int, depth: float) -> Values:
    """Blur no more than it takes to quieten the texture beside a line of this depth, since blur widens the line."""
    for finer in _SCALES:
        smooth = ndimage.gaussian_filter(tone, 0.7 * finer)
        texture = np.median(np.abs(smooth - ndimage.gaussian_filter(smooth, 1.5 * finer)))
        if finer == scale or texture < _QUIET * depth:
            break
    return smooth


def _widened(spine: Mask, depths: Values, scale: int) -> Mask:
    """Return the pixels near a line's spine that have a good share of its depth."""
    level = np.maximum(0.4 * ndimage.maximum_filter(depths, 4 * scale + 1), 0.3 * np.median(depths[spine]))
    return ndimage.maximum_filter(spine, 2 * scale + 1) & (depths > level)


def _dominates(line: _Line, crop: Crop, region: Mask) -> bool:
    """Return whether the line stands out from the surface far more than the rest of the box and of the region do."""
    rest = ~ndimage.maximum_filter(line.mask, 4 * line.scale + 1)
    if not rest.any():
        return False
    sigma = 0.5 + 1.2 * line.scale
    colours = ndimage.gaussian_filter(crop.pixels, (sigma, sigma, 0))
    surface = colours[crop.surface] if crop.surface.mean() > 0.05 else colours[crop.box][rest]
    odd = np.abs(colours - np.median(surface, 0)).max(2) > line.depth / _LEAST_DOMINANCE
    odd[crop.box] &= rest
    clutter = odd[crop.surface].mean() if crop.surface.any() else 0
    if clutter <= _MOST_MARKED:
        odd &= ~_markings(odd, crop)
    return clutter < _MOST_CLUTTER and all(odd[crop.box][part].mean() < _MOST_ODD for part in (rest, region))


def _markings(odd: Mask, crop: Crop) -> Mask:
    """Return the patches of `odd` that run on well outside the box, as road paint does."""
    patches, _ = ndimage.label(odd)
    outside = np.bincount(patches.ravel(), crop.surface.ravel())
    return odd & (outside > _RUNS_ON * np.bincount(patches.ravel()))[patches]


def _ridges(grey: Values, scale: int) -> Values:
    """Return how much each pixel lies on a dark line, and on a light one, in standard deviations of the texture.

    A stroke has to differ from both its flanks, so an edge scores nothing.
    """
    small = resized(torch.from_numpy(grey)[None], tuple(math.ceil(side / scale) for side in grey.shape))
    left, right = F.conv2d(F.pad(small, (_RADIUS,) * 4, "replicate"), _flank_filters()).chunk(2)
    dark, light = torch.minimum(left, right).amax(0), -torch.maximum(left, right).amin(0)
    ridges = resized(torch.stack([dark, light]), grey.shape).numpy()
    ridges -= np.median(ridges, (1, 2), keepdims=True)
    return ridges / np.maximum(1.48 * np.median(np.abs(ridges), (1, 2), keepdims=True), _LEAST_NOISE)


@cache
def _flank_filters() -> Tensor:
    """Return filters that subtract a stroke's mean from its flank's: each direction's left flank, then each right."""
    steps = torch.arange(-_RADIUS, _RADIUS + 1.0)
    y, x = torch.meshgrid(steps, steps, indexing="ij")
    angles = (torch.arange(2 * _DIRECTIONS) * math.pi / _DIRECTIONS).view(-1, 1, 1, 1)
    along, across = x * angles.cos() + y * angles.sin(), y * angles.cos() - x * angles.sin()

    def stroke(offset: int) -> Tensor:
        weights = torch.exp(-((along / _ALONG) ** 2 + ((across - offset) / _ACROSS) ** 2) / 2)
        return weights / weights.sum((2, 3), keepdim=True)

    return stroke(_FLANK) - stroke(0)


def _long_pieces(marked: Mask, shortest: float, scale: int) -> Mask:
    """Keep the pieces that are at least `shortest` long once small gaps are bridged."""
    labels, _ = ndimage.label(ndimage.maximum_filter(marked, 2 * scale + 1), np.ones((3, 3)))
    lengths = [math.hypot(*labels[box].shape) for box in ndimage.find_objects(labels)]
    return marked & (np.array([0, *lengths]) >= shortest)[labels]
