"""What lies round a real defect, as a template that can be laid on a good photo at any place, angle and size."""

import math
from collections.abc import Callable, Hashable
from dataclasses import dataclass
from functools import cache, cached_property
from typing import Any, TypeVar

import numpy as np
import torch
import torch.nn.functional as F
from scipy import ndimage
from torch import Tensor

from ..data.photos import Box, Photo, grey_of
from .contacts import Contacts
from .grain import CLEAR, FAINT, MARKED, grain_angle
from .outline import Outline, pick_points
from .raster import Raster, beside, blurred, dilated, frame_depth, grown, joined_to, onto, whole

# The band round a defect is this share of the root of its area wide, within these limits.
_BAND_PER_SIZE = 0.45
_MIN_BAND = 6.0
_MAX_BAND_SHARE = 0.07  # of the photo's side

_MIN_BAND_CELLS = 3
_MAX_POINTS = 600
_FEW_POINTS = 250
_AT_FRAME = 0.2  # a defect belongs at the photo's edge if this share of its band lies beyond it
_ALONG_FRAME = 0.3  # and so does one that all lies within this share of its own length from the edge
_LONG = 0.15  # of the photo's side
_PARALLEL = math.radians(6)
_EVEN = 0.025**2  # the variance of a surface with no features
_HALO = 0.08  # what differs this much from the surface further out may be a part of the defect
_ENGULFED = 0.75  # with more of the band under other labels, too little is left to match
_CONTACT_SHARE = 0.35  # of the band's width

# A band with tones this far apart holds two surfaces. The rarer one gets a least share of the weight, unless a speck.
_TWO_SURFACES = 0.3
_LEAST_SHARE = 0.35
_SPECK = 0.01

# Brightness, and two colour differences that count for less. Parts of one kind often come in several colours.
_OPPONENT = torch.tensor([[1 / 3, 1 / 3, 1 / 3], [0.3, 0.0, -0.3], [-0.17, 0.34, -0.17]])

_MOST_REMEMBERED = 6

Result = TypeVar("Result")


def surface_map(photo: Photo, box: Box, cell: float, *, colour: bool, hidden: Tensor | None = None) -> Raster:
    """Scale one box of a photo down to cells of about `cell` pixels, and blur it a little.

    Pixels that `hidden`, a mask on that box, marks are left out of the blur.
    """
    size = [max(1, round((side.stop - side.start) / cell)) for side in box]
    stride = max(1, int(cell / 3))
    rows, columns = (slice(side.start, side.stop, stride) for side in box)
    pixels = photo.pixels((rows, columns))

    def smoothed(values: Tensor) -> Tensor:
        return blurred(F.adaptive_avg_pool2d(values[None].permute(0, 3, 1, 2), (size[0], size[1]))[0], 0.7)

    if hidden is None:
        small = smoothed(pixels)
    else:
        shown = (~hidden[::stride, ::stride]).float()[..., None]
        small = smoothed(pixels * shown) / smoothed(shown).clamp(min=1e-6)
    channels = _OPPONENT[: 3 if colour else 1] @ small[:3].expand(3, -1, -1).flatten(1)
    return Raster(channels.view(-1, *size), box)


@dataclass(frozen=True, eq=False)
class Template:
    """Weighted `points` in a defect's own frame, with the (C, N) `values` that were seen there.

    `beyond_frame` holds points that lay outside the photo, if the defect belongs at its edge.
    """

    points: Tensor
    values: Tensor
    weights: Tensor
    beyond_frame: Tensor

    @cached_property
    def mean(self) -> Tensor:
        return self.values @ self.weights

    @cached_property
    def deviations(self) -> Tensor:
        return self.values - self.mean[:, None]

    @cached_property
    def variance(self) -> float:
        """How much structure there is round the defect. A plain surface has next to none."""
        return float(self.deviations.square().sum(0) @ self.weights)

    @property
    def is_even(self) -> bool:
        return self.variance < _EVEN

    @cached_property
    def thinned(self) -> "Template":
        """The template with only its first points, which are a random few. They are enough to tell which way to go."""
        weights = self.weights[:_FEW_POINTS]
        few = self.points[:_FEW_POINTS], self.values[:, :_FEW_POINTS].contiguous()
        return Template(*few, weights / weights.sum(), self.beyond_frame)


class LastPhoto:
    """Remembers what was worked out about one good photo, until another comes. A job takes its photos in turn."""

    def __init__(self) -> None:
        self._photo: Photo | None = None
        self._known: dict[Hashable, Any] = {}

    def __call__(self, photo: Photo, key: Hashable, work_out: Callable[[], Result]) -> Result:
        if photo is not self._photo or len(self._known) > _MOST_REMEMBERED:
            self._photo, self._known = photo, {}
        if key not in self._known:
            self._known[key] = work_out()
        return self._known[key]


class Surroundings:
    """The band round one real defect. `defects` marks every defect on its photo, and none of those is matched."""

    def __init__(self, photo: Photo, mask: Tensor, defects: Tensor) -> None:
        self.photo = photo
        self.outline = Outline(mask)
        widest = max(_MIN_BAND, _MAX_BAND_SHARE * math.sqrt(math.prod(photo.size)))
        self.band = min(max(_BAND_PER_SIZE * math.sqrt(self.outline.area), _MIN_BAND), widest)
        self._extent = self._with_halo()
        own = onto(*self._extent, whole(photo.size))
        self._defects = own if self._is_engulfed(defects) else own | defects
        edge = self.outline.pose.forward(self.outline.edge)
        depths = frame_depth(edge, photo.size)
        self._length = float(self.outline.edge[:, 0].max() - self.outline.edge[:, 0].min())
        self.touches_frame = bool(depths.min() < 2)
        self._runs_along_frame = bool(depths.max() < _ALONG_FRAME * self._length)
        self.own_residual: float | None = None
        """How well the band recurs elsewhere on its own photo. A search fills this in when it first needs it."""
        self.remembered = LastPhoto()
        self.template = cache(self._make_template)
        self.plain_template = cache(self._make_plain_template)
        reach = max(2.0, _CONTACT_SHARE * self.band)
        # A dark knot merges with the dark threads of a weave too, but that is not what makes it a knot.
        self.contacts = None if self.is_only_texture else Contacts.of(photo, self.outline, defects, reach)

    @cached_property
    def grain(self) -> float | None:
        """The angle of the grain to which the defect keeps its own angle, if there is one."""
        if self._followed_grain is not None:
            return self._followed_grain
        if self.at_an_edge:
            return None
        box = grown(self.outline.box, 4 * self.band, self.photo.size)
        return grain_angle(self.photo, box, torch.from_numpy(dilated(self._defects[box].numpy(), 7)))

    @cached_property
    def _followed_grain(self) -> float | None:
        """The angle of the photo's grain, however faint, if a long defect runs along it. That is seldom by chance."""
        if self.contacts or self._length < _LONG * max(self.photo.size):
            return None
        own = grain_angle(self.photo, self.outline.box, ~self.outline.mask, MARKED)
        photos = grain_angle(self.photo, whole(self.photo.size), self._defects, FAINT)
        if own is None or photos is None or abs(math.sin(own - photos)) > math.sin(_PARALLEL):
            return None
        return photos

    def grain_of(self, photo: Photo) -> float | None:
        """The angle of the grain on a good photo that a new defect must keep its angle to, if there is one."""
        if self.grain is None:
            return None
        least = CLEAR if self._followed_grain is None else 0.0
        return self.remembered(photo, "grain", lambda: grain_angle(photo, whole(photo.size), least=least))

    @cached_property
    def at_an_edge(self) -> bool:
        """Whether the band holds two surfaces, as on a part's outline."""
        darkest, brightest = self.template(self.band / _MIN_BAND_CELLS, False).values.aminmax()
        return bool(brightest - darkest >= _TWO_SURFACES)

    @cached_property
    def is_only_texture(self) -> bool:
        """Whether all that the band holds is fine, as a weave is, and vanishes when it is seen from further off."""
        return self.template(self.band, False).is_even

    def _is_engulfed(self, defects: Tensor) -> bool:
        """Whether other labels cover nearly all of the band, as a large box round a small one does."""
        box = grown(self._extent[1], self.band, self.photo.size)
        distance = ndimage.distance_transform_edt(~onto(*self._extent, box).numpy())
        covered = defects[box].numpy()[(distance > 0) & (distance <= self.band)]
        return bool(covered.sum() > _ENGULFED * covered.size)

    def _with_halo(self) -> tuple[Tensor, Box]:
        """The defect with whatever a tight mask left of it: all that stands out beside it, if that ends in the band."""
        box = grown(self.outline.box, 2 * self.band, self.photo.size)
        own = onto(self.outline.mask, self.outline.box, box).numpy()
        distance = ndimage.distance_transform_edt(~own)
        grey = grey_of(self.photo.pixels(box)).numpy()
        beyond = distance > self.band
        if not beyond.any():
            return torch.from_numpy(own), box
        stands_out = np.abs(grey - np.median(grey[beyond])) > _HALO
        halo = joined_to(own, own | stands_out)
        return torch.from_numpy(own if (halo & beyond).any() else halo), box

    def _make_plain_template(self, colour: bool) -> Template:
        """A template of the part's plain surface, over the defect's own shape.

        Where the band has several tones, the part's is taken to be the one least like the photo's border.
        """
        band = self.template(self.band / _MIN_BAND_CELLS, colour)
        small = surface_map(self.photo, whole(self.photo.size), max(self.photo.size) / 64, colour=colour).values
        border = torch.cat([small[:, 0], small[:, -1], small[:, :, 0], small[:, :, -1]], dim=1)
        distances = (band.values - border.median(dim=1, keepdim=True).values).norm(dim=0)
        part = band.values[:, distances >= distances.quantile(0.6)].median(dim=1, keepdim=True).values
        points = self.outline.probes
        weights = torch.full((len(points),), 1 / len(points))
        return Template(points, part.expand(-1, len(points)), weights, torch.zeros(0, 2))

    def _make_template(self, cell: float, colour: bool) -> Template:
        """The band at cells of about `cell` pixels, weighted towards the defect."""
        band = max(self.band, _MIN_BAND_CELLS * cell)
        box = grown(self._extent[1], band, self.photo.size)
        # A mask often misses a defect's faint rim.
        hidden = torch.from_numpy(beside(self._defects[box].numpy()))
        surface = surface_map(self.photo, box, cell, colour=colour, hidden=hidden)
        size = surface.values.shape[1], surface.values.shape[2]

        # The band is measured on a padded grid, since part of it may lie beyond the photo.
        padding = math.ceil(band / cell)
        own = onto(*self._extent, box)
        own_cells = np.pad(F.adaptive_max_pool2d(own[None].float(), size)[0].numpy() > 0, padding)
        hidden_cells = np.pad(F.adaptive_avg_pool2d(hidden[None].float(), size)[0].numpy() > 0.5, padding)
        distance = ndimage.distance_transform_edt(~own_cells) * cell
        in_band = (distance > 0) & (distance <= band) & ~hidden_cells
        points = surface.centres(in_band) - padding * surface.cell
        weights = torch.from_numpy(np.exp(-3 * distance[in_band] / band)).float()

        in_frame = frame_depth(points, self.photo.size) > 0
        at_frame = weights[~in_frame].sum() > _AT_FRAME * weights.sum()
        beyond_frame = pick_points(points[~in_frame], _MAX_POINTS // 6 if at_frame else 0)
        if self._runs_along_frame and not at_frame:
            beyond_frame = self._mirrored_beyond_frame()
        chosen = pick_points(torch.column_stack([points, weights])[in_frame], _MAX_POINTS)
        points, weights = chosen[:, :2], chosen[:, 2]
        to_own_frame = self.outline.pose.backward
        values = surface.at(points[None])[:, 0]
        return Template(to_own_frame(points), values, _balanced(weights, values[0]), to_own_frame(beyond_frame))

    def _mirrored_beyond_frame(self) -> Tensor:
        """The defect's mirror image in the nearest edge of the photo. A place is near an edge if that stays outside."""
        points = pick_points(self.outline.pose.forward(self.outline.edge), _MAX_POINTS // 6).clone()
        edges = [(axis, end) for axis in (0, 1) for end in (0, self.photo.size[axis])]
        axis, end = min(edges, key=lambda edge: float((points[:, edge[0]] - edge[1]).abs().mean()))
        points[:, axis] = 2 * end - points[:, axis]
        return points


def _balanced(weights: Tensor, brightness: Tensor) -> Tensor:
    """Normalise the weights, and give a rare second tone its due. A short's two ends matter more than its length."""
    weights = weights / weights.sum()
    darkest, brightest = brightness.aminmax()
    if brightest - darkest < _TWO_SURFACES:
        return weights
    is_bright = brightness > (darkest + brightest) / 2
    share = float(weights[is_bright].sum())
    if min(share, 1 - share) < _SPECK:
        return weights
    wanted = min(max(share, _LEAST_SHARE), 1 - _LEAST_SHARE)
    return weights * torch.where(is_bright, wanted / share, (1 - wanted) / (1 - share))
