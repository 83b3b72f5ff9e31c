"""Scores a box's pixels by their difference from the surface round it, for a threshold to cut. It needs no model."""

import math

import numpy as np
from numpy.typing import NDArray
from scipy import ndimage

from .crop import Crop, Values

# The log-odds of a defect are a weighted sum, whose weights are rounded from a logistic regression on real masks.
_BIAS = 1.3
_OFF_CENTRE = -1.7
_COLOUR = 2.0
_RESIDUAL = 1.2
_BINS = 16


def log_odds(crop: Crop) -> Values:
    """Return the log-odds that each pixel of the box is defect and not surface."""
    side = math.sqrt(math.prod(crop.box_size))
    sigma = max(0.6, side / 80)
    smooth = ndimage.gaussian_filter(crop.pixels, (sigma, sigma, 0))
    rows, columns = (np.linspace(-1, 1, 2 * length + 1)[1::2] for length in crop.box_size)
    off_centre = rows[:, None] ** 2 + columns**2
    centre = np.exp(-2 * off_centre)

    colour = _colour_evidence(crop, smooth, centre, _surface_weights(crop, off_centre, max(3, side / 5)))
    residual = _residual(crop, smooth, max(3, round(side / 10))) + 1e-4
    relative = np.tanh(np.log(residual / np.average(residual, weights=centre)))
    return (
        _BIAS
        + _OFF_CENTRE * off_centre
        + _COLOUR * ndimage.gaussian_filter(colour, max(0.7, side / 40))
        + _RESIDUAL * ndimage.gaussian_filter(relative, max(0.7, side / 24))
    )


def _surface_weights(crop: Crop, off_centre: Values, reach: float) -> Values:
    """Weigh each pixel as an example of good surface.

    The band round the box counts most. Other boxes and this one's corners count a little, as there may be no other.
    """
    band = ndimage.maximum_filter(crop.inside, 2 * round(reach) + 1)
    weights = band * np.where(crop.surface, 1, 0.05)
    weights[crop.box] = 0.3 * np.clip(off_centre - 0.8, 0.001, 1)
    return weights


def _colour_evidence(crop: Crop, smooth: Values, centre: Values, surface: Values) -> Values:
    """Return from 1 for a colour that only the box's centre has, to -1 for one that only the surface has."""
    red, green, blue = np.moveaxis(smooth, 2, 0)
    grey = (red + green + blue) / 3
    digits = []
    for channel, least_range in ((grey, 0.1), (red - blue, 0.25), (green - grey, 0.25)):
        scaled = (channel - channel[crop.box].min()) / max(np.ptp(channel[crop.box]), least_range)
        digits.append(np.clip((0.1 + 0.8 * scaled) * _BINS, 0, _BINS - 1).astype(int))
    shape = (_BINS,) * 3
    bins = np.ravel_multi_index(digits, shape)

    def density(where: NDArray[np.intp], weights: Values) -> Values:
        counts = np.bincount(where.ravel(), weights.ravel() / weights.sum(), _BINS**3)
        return ndimage.gaussian_filter(counts.reshape(shape), 0.6).ravel()[bins[crop.box]]

    as_defect, as_surface = density(bins[crop.box], centre), density(bins, surface)
    return (as_defect - as_surface) / (as_defect + as_surface)


def _residual(crop: Crop, smooth: Values, depth: int) -> Values:
    """Return each pixel's distance from the surface as interpolated across the box, by rows or by columns.

    The nearer of the two counts, so that a stripe or an edge that runs through the box is not taken for a defect.
    """
    rows, columns = crop.box
    distances = []
    for axis, (span, strip) in enumerate(((rows, smooth[:, columns]), (columns, smooth[rows].swapaxes(0, 1)))):
        sides = strip[max(span.start - depth, 0) : span.start], strip[span.stop : span.stop + depth]
        if ends := [side.mean(0) for side in sides if len(side)]:
            expected = np.linspace(ends[0], ends[-1], len(strip[span]))
            distances.append(np.linalg.norm(strip[span] - expected, axis=2).swapaxes(0, axis))
    if not distances:  # the box fills the photo
        return np.linalg.norm(smooth - np.median(smooth, (0, 1)), axis=2)
    return np.min(distances, 0)
