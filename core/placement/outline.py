"""Describes a defect's shape in a coordinate frame of its own, and warps it from there onto a photo."""

import cmath
import math
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Any

import numpy as np
import torch
from numpy.typing import NDArray
from scipy import ndimage
from skimage.morphology import skeletonize
from torch import Tensor

from ..data.masks import box_of
from ..data.photos import Box
from .raster import Array, Map, Raster, beside, pixel_centres

_PROBES = 48
_MAX_SKELETON_PIXELS = 10**6  # a larger mask is not skeletonised


def as_complex(points: Tensor | Array) -> NDArray[np.complex64]:
    """View (..., 2) points as row + i column, so that a product turns and scales them."""
    return np.ascontiguousarray(np.asarray(points), np.float32).view(np.complex64)[..., 0]


def as_points(numbers: NDArray[np.complexfloating]) -> Tensor:
    """The reverse of `as_complex`."""
    return torch.from_numpy(np.ascontiguousarray(numbers, np.complex64)[..., None].view(np.float32))


def turned(points: Tensor, angles: Tensor) -> Tensor:
    """Rotate (P, 2) points about the origin by each of N angles, and return them as (N, P, 2)."""
    return as_points(as_complex(points) * np.exp(1j * angles.numpy())[:, None])


def pick_points(points: Tensor, count: int) -> Tensor:
    """Return up to `count` of the points, picked at random but in the same way on every run."""
    order = torch.randperm(len(points), generator=torch.Generator().manual_seed(0))
    return points[order[:count]]


@dataclass(frozen=True, eq=False)
class Warp:
    """A map from an outline's frame (along, across) to a photo: bend, stretch, rotate by `angle`, move to `centre`.

    A negative stretch mirrors. The bend is two shears, so it keeps areas and can be undone exactly: a parabola whose
    strength is `curve`, and then a sine of amplitude `sway` and angular frequency `wave`.
    """

    stretch: Tensor
    curve: float = 0.0
    sway: float = 0.0
    wave: float = 0.0
    angle: float = 0.0
    centre: Tensor | None = None

    @property
    def handedness(self) -> int:
        """-1 if it mirrors, and otherwise 1."""
        return -1 if self.stretch.tolist()[1] < 0 else 1

    def shaped(self, points: Tensor) -> Tensor:
        """Bend and stretch points of the outline's frame, without rotating or moving them."""
        return laid([replace(self, angle=0.0, centre=None)], points)[0]

    def forward(self, points: Tensor) -> Tensor:
        """Map (P, 2) points from the outline's frame to the photo."""
        return laid([self], points)[0]

    def backward(self, points: Tensor) -> Tensor:
        """Map (..., 2) points from the photo to the outline's frame."""
        bent = (as_complex(points) - self._centre) * cmath.exp(-1j * self.angle)
        length, width = self.stretch.tolist()
        along, across = bent.real / length, bent.imag / width
        if self.curve or self.sway:
            along -= self.sway * np.sin(self.wave * across)
            across -= self.curve * along**2
        return torch.from_numpy(np.stack([along, across], axis=-1))

    @property
    def _centre(self) -> complex:
        return 0j if self.centre is None else complex(*self.centre.tolist())


def laid(warps: Sequence[Warp], points: Tensor) -> Tensor:
    """Map (P, 2) points from an outline's frame to the photo by each of N warps, and return them as (N, P, 2)."""
    rows = [(*warp.stretch.tolist(), warp.curve, warp.sway, warp.wave, warp.angle) for warp in warps]
    length, width, curve, sway, wave, angle = np.array(rows, np.float32).T[..., None]
    along, across = points.numpy().T
    if curve.any() or sway.any():
        across = across + curve * along**2
        along = along + sway * np.sin(wave * across)
    stretched = np.empty((len(warps), len(points)), np.complex64)
    stretched.real, stretched.imag = along * length, across * width
    stretched *= np.exp(1j * angle)
    stretched += np.array([[warp._centre] for warp in warps], np.complex64)
    return as_points(stretched)


class Outline:
    """The shape of a mask that is not empty, in a frame with its centroid as origin and its longest axis first.

    `mask` is the mask cropped to its `box`. `spread` is its standard deviation along each of the two axes, and `pose`
    is the warp that puts the shape back where it lay.
    """

    def __init__(self, mask: Tensor) -> None:
        self.box = box_of(mask)
        self.mask = mask[self.box].clone()
        self.area = int(self.mask.count_nonzero())
        stride = 1 + self.area // 100_000
        self._origin = np.array([side.start + 0.5 for side in self.box])
        points = np.argwhere(self.mask.numpy())[::stride] + self._origin
        covariance = np.cov(points.T, bias=True) + np.eye(2) / 12  # a pixel's own square has a variance of 1/12
        variances, axes = np.linalg.eigh(covariance)  # the longest axis comes last
        self.spread = torch.from_numpy(np.sqrt(variances[::-1])).float()
        angle = math.atan2(axes[1, 1], axes[0, 1]) % math.pi
        centre = torch.from_numpy(points.mean(0)).float()
        self.pose = Warp(torch.ones(2), angle=angle, centre=centre)

    @property
    def likeness(self) -> Tensor:
        """The logarithms of area, elongation and fullness, so that similar outlines lie a short distance apart."""
        length, width = self.spread.tolist()
        return torch.tensor([self.area, length / width, self.area / (length * width)]).log()

    @cached_property
    def edge(self) -> Tensor:
        """The centres of the mask's boundary pixels, in the outline's frame."""
        mask = self.mask.numpy()
        return self._points(mask & beside(np.pad(~mask, 1, constant_values=True))[1:-1, 1:-1])

    @cached_property
    def probes(self) -> Tensor:
        """A few points that stand for the whole shape in a search: half on its edge, and then half from all over it."""
        on_edge = pick_points(self.edge, _PROBES // 2)
        all_over = pick_points(self._points(self.mask.numpy()), _PROBES // 2)
        return torch.cat([on_edge, all_over])

    def draw(self, warp: Warp) -> tuple[Tensor, Box]:
        """Return the warped mask and its box, which may reach past the photo. A thin line stays unbroken."""
        edge = warp.forward(self.edge)
        top, left = (edge.amin(0) - 2).floor().int().tolist()
        bottom, right = (edge.amax(0) + 3).int().tolist()
        box = slice(top, bottom), slice(left, right)
        in_frame = warp.backward(pixel_centres(box)).flatten(0, 1)
        in_source = self.pose.forward(in_frame)
        coverage = self._coverage.at(in_source[None]).view(bottom - top, right - left)
        mask = coverage > 0.5
        spine = warp.forward(self._spine).floor().int() - torch.tensor([top, left])
        mask[spine[:, 0], spine[:, 1]] = True
        return mask, box

    @cached_property
    def _coverage(self) -> Raster:
        """The mask as a raster, with an empty border so that it reads 0 everywhere beyond its box."""
        rows, columns = (slice(side.start - 1, side.stop + 1) for side in self.box)
        return Raster(torch.nn.functional.pad(self.mask[None].float(), (1, 1, 1, 1)), (rows, columns))

    @cached_property
    def _spine(self) -> Tensor:
        """The points that `draw` always keeps: the centre lines of the thin parts, and the deepest pixel."""
        mask = self.mask.numpy()
        thin = mask & ~ndimage.binary_opening(mask, np.ones((3, 3)))
        if thin.any() and mask.size < _MAX_SKELETON_PIXELS:
            thin &= skeletonize(mask)
        depth = ndimage.distance_transform_cdt(np.pad(mask, 1))[1:-1, 1:-1]
        deepest = np.zeros_like(mask)
        deepest.flat[depth.argmax()] = True
        line = np.pad(thin | deepest, 1)
        # Take each pixel of the line, and the points half-way to its neighbours on the line.
        places = []
        for down, across in (0, 0), (0, 1), (1, -1), (1, 0), (1, 1):
            has_neighbour = line & np.roll(line, (-down, -across), (0, 1))
            places.append(np.argwhere(has_neighbour) + np.divide((down, across), 2))
        return self._to_frame(np.concatenate(places) - 1)

    def _points(self, pixels: Map) -> Tensor:
        return self._to_frame(np.argwhere(pixels))

    def _to_frame(self, places: NDArray[Any]) -> Tensor:
        """Map rows and columns of `mask` to the outline's frame."""
        return self.pose.backward(torch.from_numpy(places + self._origin).float())
