"""The window round a defect in which the model works."""

import math
from collections.abc import Sequence
from dataclasses import dataclass, replace

import torch
import torch.nn.functional as F
from torch import Tensor

from ..data.masks import bounds, box_of
from ..data.photos import Box, rgb
from ..diffusion.cells import touched
from ..errors import InputError
from ..placement.raster import Raster, pixel_centres

MAX_GROWTH = 1.15
"""How much larger than the reference a target may be and still fit the window at every turn."""

_DEFECT_SHARE = 0.08  # of the window's area, where the other limits allow it
_GRID = 4  # window positions per window side


@dataclass(frozen=True)
class Zoom:
    """A reference's scale: `span` photo pixels fill the model's `size` (H, W). With no span, the whole frame does."""

    size: tuple[int, int]
    span: int | None


@dataclass(frozen=True)
class Window:
    """A box on a photo of `photo_size` (H, W). It reaches past the edges only where the photo is smaller than it."""

    zoom: Zoom
    top: int
    left: int
    height: int
    width: int
    photo_size: tuple[int, int]

    @property
    def box(self) -> Box:
        """The part of the photo that it covers."""
        return self.overlap()[0]

    def alone(self) -> "Window":
        """The same window on a photo that has been cut down to `box`, which spares work on the rest of a large one."""
        rows, columns = self.box
        size = rows.stop - rows.start, columns.stop - columns.start
        return replace(self, top=self.top - rows.start, left=self.left - columns.start, photo_size=size)

    def overlap(self) -> tuple[Box, Box]:
        """Where box and photo meet: as slices of the photo, and of the box."""
        rows = slice(max(self.top, 0), min(self.top + self.height, self.photo_size[0]))
        columns = slice(max(self.left, 0), min(self.left + self.width, self.photo_size[1]))
        in_box = (
            slice(rows.start - self.top, rows.stop - self.top),
            slice(columns.start - self.left, columns.stop - self.left),
        )
        return (rows, columns), in_box

    def crop(self, pixels: Tensor) -> Tensor:
        """The model's view of a photo, in RGB. Edge pixels are repeated beyond the photo."""
        in_photo, (rows, columns) = self.overlap()
        beyond = columns.start, self.width - columns.stop, rows.start, self.height - rows.stop
        padded = F.pad(rgb(pixels)[in_photo].permute(2, 0, 1), beyond, "replicate")
        return resize(padded.permute(1, 2, 0), self.zoom.size).clamp(0, 1)

    def crop_mask(self, mask: Tensor) -> Tensor:
        in_photo, in_box = self.overlap()
        box = torch.zeros(self.height, self.width, dtype=torch.bool)
        box[in_box] = mask[in_photo]
        return touched(box, self.zoom.size)

    def uncrop(self, pixels: Tensor, box: Box) -> Tensor:
        """A picture in the window, at the photo's own scale, on one box of the photo."""
        if self.height < len(pixels):
            pixels = resize(pixels, (self.height, self.width))
        covered = slice(self.top, self.top + self.height), slice(self.left, self.left + self.width)
        return Raster(pixels.permute(2, 0, 1), covered).at(pixel_centres(box), "bicubic").permute(1, 2, 0)

    def uncrop_mask(self, label: Tensor) -> Tensor:
        """A mask in the window, on the whole photo. The cut is below a half, so that a thin line survives."""
        in_photo, in_box = self.overlap()
        mask = torch.zeros(self.photo_size, dtype=torch.bool)
        mask[in_photo] = resize(label[..., None].float(), (self.height, self.width))[in_box][..., 0] > 0.4
        return mask


def resize(pixels: Tensor, size: tuple[int, int]) -> Tensor:
    return F.interpolate(pixels.permute(2, 0, 1)[None], size, mode="bicubic", antialias=True)[0].permute(1, 2, 0)


def frame_zoom(size: Sequence[int], side: int, cell: int) -> Zoom:
    """The whole frame, scaled to the area of a `side`-pixel window."""
    height, width = size
    scale = side / math.sqrt(height * width) / cell
    return Zoom((cell * max(8, round(height * scale)), cell * max(8, round(width * scale))), None)


def zoom_for(mask: Tensor, side: int, cell: int, *, focus: bool = True, factor: float = 0) -> Zoom:
    """The zoom for a reference mask, on a model with `side`-pixel windows. A `factor` above 0 sets it by hand."""
    height, width = mask.shape
    if not focus:
        return frame_zoom(mask.shape, side, cell)
    if factor:
        return Zoom((side, side), round(side / factor))
    top, left, bottom, right = bounds(mask)
    wanted = min(math.sqrt(int(mask.count_nonzero()) / _DEFECT_SHARE), max(height, width))
    room = MAX_GROWTH * math.hypot(bottom - top, right - left) + 4
    return Zoom((side, side), math.ceil(max(wanted, room, side / cell)))  # at most one latent cell a photo pixel


def window_for(mask: Tensor, zoom: Zoom) -> Window:
    return window_at(box_of(mask), (mask.shape[0], mask.shape[1]), zoom)


def window_at(box: Box, size: tuple[int, int], zoom: Zoom) -> Window:
    """The window round a box on a photo of `size`."""
    height, width = size
    if zoom.span is None:
        scale = max(height / zoom.size[0], width / zoom.size[1])
        rows, columns = (max(round(scale * side), whole) for side, whole in zip(zoom.size, size, strict=True))
        return Window(zoom, (height - rows) // 2, (width - columns) // 2, rows, columns, (height, width))
    top, bottom, left, right = box[0].start, box[0].stop, box[1].start, box[1].stop
    if (extent := max(bottom - top, right - left)) > zoom.span:
        raise InputError(
            f"The mask spans {right - left} x {bottom - top} px, but the window is {zoom.span} px wide at this zoom. "
            f"Paint a smaller mask, or set the reference's zoom below {zoom.size[0] / extent:.2f}."
        )
    top, left = _origin(top, bottom, zoom.span, height), _origin(left, right, zoom.span, width)
    return Window(zoom, top, left, zoom.span, zoom.span, (height, width))


def _origin(start: int, stop: int, span: int, length: int) -> int:
    """On one axis: the grid line that best centres the mask, left only to hold the mask or to stay on the photo."""
    if span >= length:
        return (length - span) // 2
    step = max(span // _GRID, 1)
    snapped = round((start + stop - span) / 2 / step) * step
    return min(max(snapped, stop - span, 0), start, length - span)
