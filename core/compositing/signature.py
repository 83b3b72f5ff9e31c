"""Describes how the pixels under a mask differ from the surface round it, whatever the mask's angle, size and shape.

The description is a short vector, so a try's progress from the good surface towards a real defect is a projection.
"""

from typing import NamedTuple

import numpy as np
import torch
import torch.nn.functional as F
from numpy.typing import NDArray
from scipy import ndimage
from torch import Tensor

from ..data.masks import box_of
from ..data.photos import Photo, rgb
from ..placement.raster import beside, blurred, grown, quantiles

Array = NDArray[np.floating]

_RING = 6  # pixels round a mask from which the surface is read
_QUANTILES = 0.05, 0.25, 0.5, 0.75, 0.95
_BANDS = 1, 2, 4  # the standard deviations, in pixels, of the blurs that part the texture's bands
_BAND_WEIGHT = 4  # a band's amplitude is about a quarter of the contrast that makes it
_ABOVE_GRAIN = 4  # hardly any good surface differs from its mean by this many times the median
_MOST_PIXELS = 50_000  # a larger mask is measured at about this many
_DARKEST = 0.25  # added to the surface's luminance, so that noise on a black one is no contrast

# Rows of luminance, red against blue, and green against both.
_OPPONENTS = np.array([[1, 1, 1], [1.5, 0, -1.5], [-1, 2, -1]], np.float32) / 3


class Resemblance(NamedTuple):
    """How a try's change compares with the change that would have given the real defect.

    `score` is how far it went in that direction: 0 is nowhere, 1 is all the way, and more is further.
    `cosine` is how much of it was in that direction, from -1 to 1.
    `similarity` is 1 for the very same change, and falls as it is weaker, stronger or in another direction.
    """

    score: float
    cosine: float
    similarity: float


class Signature:
    """A real defect's tones and texture, against which tries are measured."""

    def __init__(self, photo: Photo, mask: Tensor) -> None:
        box = grown(box_of(mask), _RING, photo.size)
        (self._features,) = _features([photo.pixels(box)], mask[box])

    def compare(self, good: Tensor, result: Tensor, label: Tensor, strength: float = 1.0) -> Resemblance:
        """Measure the change from `good` to `result` under a label that is not empty.

        `strength` is the share of the real defect's contrast that the try was asked to have.
        """
        box = grown(box_of(label), _RING, label.shape)
        before, after = _features([good[box], result[box]], label[box])
        drawn = after - before
        wanted = strength * (self._features - before)
        agreement = float(drawn @ wanted)
        drawn_energy = float(drawn @ drawn) + 1e-9
        wanted_energy = float(wanted @ wanted) + 1e-9
        return Resemblance(
            score=agreement / wanted_energy,
            cosine=agreement / (drawn_energy * wanted_energy) ** 0.5,
            similarity=2 * agreement / (drawn_energy + wanted_energy),
        )


def core_of(photo: Photo, mask: Tensor) -> Tensor:
    """Return the part of a real defect's mask that stands out from the surface and from its grain."""
    box = grown(box_of(mask), _RING, photo.size)
    inside = mask[box].numpy()
    colour = _opponent_colours(photo.pixels(box))
    difference = ndimage.gaussian_filter(colour - _surface(colour, inside), (0, 1, 1))
    magnitude = np.abs(difference).max(0)
    peak = magnitude[inside].max()
    grain = 0 if inside.all() else np.median(magnitude[~inside])
    threshold = np.clip(_ABOVE_GRAIN * grain, peak / 4, peak / 2)
    core = torch.zeros_like(mask)
    core[box] = torch.from_numpy(inside & (magnitude >= threshold))
    return core


def _opponent_colours(pixels: Tensor) -> Array:
    return np.tensordot(_OPPONENTS, rgb(pixels).numpy(), (1, 2))


def _features(pictures: list[Tensor], mask: Tensor) -> list[Array]:
    """Return each picture's features under the mask, as contrasts with the surface that the first has round it."""
    inside = mask.numpy()
    colours = [_opponent_colours(picture) for picture in pictures]
    places = np.flatnonzero(inside)
    places = places[:: 1 + len(places) // _MOST_PIXELS]
    surface = _taken(_surface(colours[0], inside), places)
    brightness = surface[0].mean() + _DARKEST
    features = []
    for colour in colours:
        tones = quantiles(_taken(colour, places) - surface, _QUANTILES)
        texture = _BAND_WEIGHT * _band_amplitudes(colour[0], places)
        features.append(np.concatenate([tones.ravel(), texture]) / brightness)
    return features


def _taken(values: Array, places: NDArray[np.intp]) -> Array:
    return values.reshape(len(values), -1).take(places, axis=1)


def _band_amplitudes(luminance: Array, places: NDArray[np.intp]) -> Array:
    """Return the mean amplitude at these flat indexes of each difference of Gaussians, from finest to coarsest."""
    blurs = [blurred(torch.from_numpy(luminance), sigma).numpy().take(places) for sigma in _BANDS]
    bands = np.diff([luminance.take(places), *blurs], axis=0)
    return np.abs(bands).mean(1)


def _surface(colour: Array, inside: NDArray[np.bool_]) -> Array:
    """Return (3, H, W) colours continued smoothly from outside the mask, by normalised convolution.

    The pixels next to the mask are left out, since a defect often spills a little over its label.
    """
    stride = 1 + min(inside.shape) // 128
    half_width = stride * float(ndimage.distance_transform_edt(np.pad(inside[::stride, ::stride], 1)).max())
    sigma = 0.8 * max(half_width, 2)
    known = np.where(beside(inside), np.float32(1e-4), np.float32(1))
    weighted = torch.from_numpy(np.concatenate([colour * known, known[None]]))
    step = max(int(sigma / 2), 1)  # a wide blur is as good on a coarser grid
    coarse = F.adaptive_avg_pool2d(weighted, (-(-inside.shape[0] // step), -(-inside.shape[1] // step)))
    sums = torch.from_numpy(ndimage.gaussian_filter(coarse.numpy(), (0, sigma / step, sigma / step)))
    means = sums[:3] / sums[3]
    return F.interpolate(means[None], inside.shape, mode="bilinear")[0].numpy()
