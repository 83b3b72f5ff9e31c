"""Chooses the window round a defect in which the model works, and moves images and masks into it and back out."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import numpy as np
import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.masks import bounds, box_of
from ..data.photos import Box, rgb
from ..diffusion.cells import touched
from ..errors import InputError
from ..placement.raster import Raster, pixel_centres

MAX_GROWTH = 1.15
"""A target may be this many times as large as the reference, and still fit the window at every angle."""

MAX_ZOOM = 4
"""The most window pixels for each photo pixel. More gains little, and smooths the latent (docs/methods.md)."""

_DEFECT_SHARE = 0.08  # of the window's area, where the other limits allow it
_BORDER = 1 / 16  # of a window's side
_GRID = 4  # window positions per window side
_RUNG = math.sqrt(2)  # the ratio between the spans of two neighbouring zooms that references may share
_LEEWAY = 1.5  # a shared window is this many times as wide as its reference is long, where the photo allows it


@dataclass(frozen=True)
class Zoom:
    """The scale at which the model sees a reference and its samples.

    `span` pixels of the photo fill the model's input, whose (H, W) is `size`. With no span, the whole frame fills it.
    """

    size: tuple[int, int]
    span: int | None


@dataclass(frozen=True)
class Window:
    """The rectangle that the model sees of a photo whose (H, W) is `photo_size`, measured in the photo's pixels.

    It reaches past the photo's edges only where the photo is smaller than the window.
    """

    zoom: Zoom
    top: int
    left: int
    height: int
    width: int
    photo_size: tuple[int, int]

    @property
    def box(self) -> Box:
        """The part of the photo that the window covers."""
        return self.overlap()[0]

    @property
    def inner_box(self) -> Box:
        """That part without a border, in which a defect would lack surroundings. The photo's own edges need none."""
        border = round(_BORDER * self.height)
        rows, columns = (
            slice(side.start + border if side.start else 0, side.stop - border if side.stop < end else end)
            for side, end in zip(self.box, self.photo_size, strict=True)
        )
        return rows, columns

    def alone(self) -> "Window":
        """Return the same window on a photo that is cut down to `box`, which spares work on the rest of a large one."""
        rows, columns = self.box
        size = rows.stop - rows.start, columns.stop - columns.start
        return replace(self, top=self.top - rows.start, left=self.left - columns.start, photo_size=size)

    def overlap(self) -> tuple[Box, Box]:
        """Return where the window and the photo overlap, first as slices of the photo and then of the window."""
        rows = slice(max(self.top, 0), min(self.top + self.height, self.photo_size[0]))
        columns = slice(max(self.left, 0), min(self.left + self.width, self.photo_size[1]))
        in_window = (
            slice(rows.start - self.top, rows.stop - self.top),
            slice(columns.start - self.left, columns.stop - self.left),
        )
        return (rows, columns), in_window

    def crop(self, pixels: Tensor) -> Tensor:
        """Return the window of a photo in RGB, at the model's size.

        Beyond its edges the photo is mirrored, which keeps its texture. Repeating the edge would draw streaks.
        """
        in_photo, (rows, columns) = self.overlap()
        padding = (rows.start, self.height - rows.stop), (columns.start, self.width - columns.stop), (0, 0)
        padded = np.pad(rgb(pixels)[in_photo].numpy(), padding, "symmetric")  # torch's mirrors only once
        return resize(torch.from_numpy(padded), self.zoom.size).clamp(0, 1)

    def crop_mask(self, mask: Tensor) -> Tensor:
        """Return the window of a photo's mask at the model's size, marking every pixel that the mask touches."""
        in_photo, in_window = self.overlap()
        cropped = torch.zeros(self.height, self.width, dtype=torch.bool)
        cropped[in_window] = mask[in_photo]
        return touched(cropped, self.zoom.size)

    def uncrop(self, pixels: Tensor, box: Box) -> Tensor:
        """Resample an image of the window to the photo's own scale, and return the part of it in `box` of the photo."""
        if self.height < len(pixels):
            pixels = resize(pixels, (self.height, self.width))  # shrinking needs the antialiasing that `at` lacks
        covered = slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)
        raster = Raster(pixels.permute(2, 0, 1), covered)
        return raster.at(pixel_centres(box), "bicubic").permute(1, 2, 0)

    def uncrop_mask(self, label: Tensor) -> Tensor:
        """Return a mask of the window as a mask of the whole photo."""
        in_photo, in_window = self.overlap()
        coverage = resize(label[..., None].float(), (self.height, self.width))[..., 0]
        mask = torch.zeros(self.photo_size, dtype=torch.bool)
        mask[in_photo] = coverage[in_window] > 0.4  # below a half, so that a thin line survives
        return mask


def resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    """Resize an (H, W, C) image with antialiased bicubic interpolation, which may overshoot its range."""
    batch = pixels.permute(2, 0, 1)[None]
    return F.interpolate(batch, size, mode="bicubic", antialias=True)[0].permute(1, 2, 0)


def frame_zoom(size: Sequence[int], side: int, cell: int) -> Zoom:
    """Return the zoom that shows a whole photo of `size` on about the area of a square of `side` pixels.

    The model's input is then a whole number of latent cells, each `cell` pixels wide, and at least 8 of them a side.
    """
    height, width = size
    cells_per_pixel = side / math.sqrt(height * width) / cell
    rows = max(8, round(height * cells_per_pixel))
    columns = max(8, round(width * cells_per_pixel))
    return Zoom((cell * rows, cell * columns), None)


def zoom_for(mask: Tensor, side: int, cell: int, *, focus: bool = True, factor: float = 0) -> Zoom:
    """Choose the zoom for a reference mask, on a model whose windows are `side` pixels and latent cells `cell` pixels.

    Without `focus`, the model sees the whole frame. Otherwise a `factor` above 0 sets the magnification by hand.
    The window is wider than the photo's shorter side only if the defect's length or `MAX_ZOOM` requires it.
    """
    height, width = mask.shape
    if not focus:
        return frame_zoom(mask.shape, side, cell)
    if factor:
        return Zoom((side, side), round(side / factor))
    wanted_span = min(_span_by_area(mask), height, width)
    return Zoom((side, side), math.ceil(max(wanted_span, _span_to_fit(mask), _least_span(side, cell))))


def shared_zoom_for(mask: Tensor, side: int, cell: int, *, focus: bool = True) -> Zoom:
    """Choose a reference's zoom from a short ladder, so that references of about one size can share windows.

    The span is the rung nearest to the one that `zoom_for` wants, or the first that is long enough.
    A long defect gets leeway to move in its window. The window grows no wider than it needs to show the whole photo.
    """
    if not focus:
        return frame_zoom(mask.shape, side, cell)
    least, needed = _least_span(side, cell), _span_to_fit(mask)
    wanted = min(max(_span_by_area(mask), _LEEWAY * _length(mask)), *mask.shape)
    rung = max(round(math.log(wanted / least, _RUNG)), math.ceil(math.log(needed / least, _RUNG)), 0)
    widest = min(mask.shape) if needed <= min(mask.shape) else max(mask.shape)
    return Zoom((side, side), round(max(min(least * _RUNG**rung, widest), least)))


def _length(mask: Tensor) -> float:
    top, left, bottom, right = bounds(mask)
    return math.hypot(bottom - top, right - left)


def _span_by_area(mask: Tensor) -> float:
    return math.sqrt(int(mask.count_nonzero()) / _DEFECT_SHARE)


def _span_to_fit(mask: Tensor) -> float:
    return MAX_GROWTH * _length(mask) + 4


def _least_span(side: int, cell: int) -> float:
    return side / min(cell, MAX_ZOOM)


def window_for(mask: Tensor, zoom: Zoom) -> Window:
    """Return the window round a mask that has its photo's size."""
    return window_at(box_of(mask), (mask.shape[0], mask.shape[1]), zoom)


def window_at(box: Box, size: tuple[int, int], zoom: Zoom) -> Window:
    """Return the window round a box on a photo of `size`, and raise if the box is too large for this zoom."""
    height, width = size
    if zoom.span is None:
        scale = max(height / zoom.size[0], width / zoom.size[1])
        rows = max(round(scale * zoom.size[0]), height)
        columns = max(round(scale * zoom.size[1]), width)
        return Window(zoom, (height - rows) // 2, (width - columns) // 2, rows, columns, (height, width))
    top, bottom = box[0].start, box[0].stop
    left, right = box[1].start, box[1].stop
    extent = max(bottom - top, right - left)
    if extent > zoom.span:
        raise InputError(
            f"The mask spans {right - left} x {bottom - top} px, but the window is {zoom.span} px wide at this zoom. "
            f"Paint a smaller mask, or set the reference's zoom below {zoom.size[0] / extent:.2f}."
        )
    window_top = _window_start(top, bottom, zoom.span, height)
    window_left = _window_start(left, right, zoom.span, width)
    return Window(zoom, window_top, window_left, zoom.span, zoom.span, (height, width))


def _window_start(start: int, stop: int, span: int, length: int) -> int:
    """Return where a window of `span` begins on one axis of the photo, for a mask that runs from `start` to `stop`.

    It is the grid line that best centres the mask, unless the window must move to hold the mask or stay on the photo.
    """
    if span >= length:
        return (length - span) // 2
    step = max(span // _GRID, 1)
    snapped = round((start + stop - span) / 2 / step) * step
    earliest = max(stop - span, 0)
    latest = min(start, length - span)
    return min(max(snapped, earliest), latest)
