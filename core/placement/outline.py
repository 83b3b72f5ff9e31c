"""A defect's shape in a frame of its own, and the warp that takes it onto a photo."""

import math
from dataclasses import dataclass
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
from .raster import Map, Raster, pixel_centres

_POINTS = 48


def turned(points: Tensor, angles: Tensor) -> Tensor:
    """(P, 2) points turned by each of N angles, as (N, P, 2)."""
    cos, sin = angles.cos(), angles.sin()
    matrices = torch.stack([cos, sin, -sin, cos], dim=1).view(-1, 2, 2)
    return torch.einsum("pi,nij->npj", points, matrices)  # one product, where @ would make N


@dataclass(frozen=True, eq=False)
class Warp:
    """From an outline's frame (along, across) to a photo: bend, stretch, turn and move. A negative stretch mirrors.

    The bend is two shears, so it keeps areas and can be undone exactly.
    """

    stretch: Tensor
    curve: float = 0.0
    sway: float = 0.0
    wave: float = 0.0
    angle: float = 0.0
    centre: Tensor | None = None

    def shaped(self, points: Tensor) -> Tensor:
        along, across = points.unbind(-1)
        across = across + self.curve * along**2
        return torch.stack([along + self.sway * torch.sin(self.wave * across), across], dim=-1) * self.stretch

    def forward(self, points: Tensor) -> Tensor:
        return turned(self.shaped(points), torch.tensor([self.angle]))[0] + self._centre

    def backward(self, points: Tensor) -> Tensor:
        flat = turned(points.reshape(-1, 2) - self._centre, torch.tensor([-self.angle]))[0] / self.stretch
        along, across = flat.view(points.shape).unbind(-1)
        along = along - self.sway * torch.sin(self.wave * across)
        return torch.stack([along, across - self.curve * along**2], dim=-1)

    @property
    def _centre(self) -> Tensor:
        return torch.zeros(2) if self.centre is None else self.centre


class Outline:
    """A mask that is not empty. Its frame has its centroid as origin, and its longest direction first."""

    def __init__(self, mask: Tensor) -> None:
        self.box = box_of(mask)
        self.mask = mask[self.box].clone()
        self.area = int(self.mask.count_nonzero())
        stride = 1 + self.area // 100_000
        self._origin = np.array([side.start + 0.5 for side in self.box])
        spots = np.argwhere(self.mask.numpy())[::stride] + self._origin
        variances, axes = np.linalg.eigh(np.cov(spots.T, bias=True) + np.eye(2) / 12)
        self.spread = torch.from_numpy(np.sqrt(variances[::-1])).float()
        angle, centre = math.atan2(axes[1, 1], axes[0, 1]) % math.pi, torch.from_numpy(spots.mean(0)).float()
        self.pose = Warp(torch.ones(2), angle=angle, centre=centre)

    @property
    def likeness(self) -> Tensor:
        """Size, elongation and fullness, scaled so that distances between outlines mean something."""
        length, width = self.spread.tolist()
        return torch.tensor([self.area, length / width, self.area / (length * width)]).log()

    @cached_property
    def edge(self) -> Tensor:
        return self._points(self.mask.numpy() & ~ndimage.binary_erosion(self.mask.numpy()))

    @cached_property
    def probes(self) -> Tensor:
        """A few points, half on the edge and half throughout, that stand for the whole."""
        parts = self.edge, self._points(self.mask.numpy())
        order = (torch.randperm(len(part), generator=torch.Generator().manual_seed(0)) for part in parts)
        return torch.cat([part[shuffled[: _POINTS // 2]] for part, shuffled in zip(parts, order, strict=True)])

    def draw(self, warp: Warp) -> tuple[Tensor, Box]:
        """The warped mask and its box, which may reach past a photo. A thin line stays unbroken."""
        reached = warp.forward(self.edge)
        (top, left), (bottom, right) = (
            (reached.amin(0) - 2).floor().int().tolist(),
            (reached.amax(0) + 3).int().tolist(),
        )
        box = slice(top, bottom), slice(left, right)
        mask = self._cover.at(self.pose.forward(warp.backward(pixel_centres(box)).flatten(0, 1))[None])[0, 0] > 0.5
        mask = mask.view(bottom - top, right - left)
        rows, columns = (warp.forward(self._spine).floor().int() - torch.tensor([top, left])).unbind(1)
        mask[rows, columns] = True
        return mask, box

    @cached_property
    def _cover(self) -> Raster:
        rows, columns = (slice(side.start - 1, side.stop + 1) for side in self.box)
        return Raster(torch.nn.functional.pad(self.mask[None].float(), (1, 1, 1, 1)), (rows, columns))

    @cached_property
    def _spine(self) -> Tensor:
        mask = self.mask.numpy()
        thin = mask & ~ndimage.binary_opening(mask, np.ones((3, 3)))
        deepest = np.zeros_like(mask)
        deepest.flat[ndimage.distance_transform_cdt(np.pad(mask, 1))[1:-1, 1:-1].argmax()] = True
        line = np.pad((skeletonize(mask) & thin if thin.any() and mask.size < 10**6 else thin) | deepest, 1)
        steps = [(0, 0), (0, 1), (1, -1), (1, 0), (1, 1)]  # each pixel, and the points half-way to its neighbours
        pairs = [
            np.argwhere(line & np.roll(line, (-down, -across), (0, 1))) + np.divide((down, across), 2)
            for down, across in steps
        ]
        return self._placed(np.concatenate(pairs) - 1)

    def _points(self, pixels: Map) -> Tensor:
        return self._placed(np.argwhere(pixels))

    def _placed(self, places: NDArray[Any]) -> Tensor:
        """From rows and columns of `mask` to the outline's frame."""
        return self.pose.backward(torch.from_numpy(places + self._origin).float())
