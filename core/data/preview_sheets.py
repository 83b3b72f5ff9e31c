"""Draws the panels of a preview: references with their outlines, and photos with the places of new defects."""

import math
from collections.abc import Sequence
from dataclasses import replace

from PIL import Image, ImageDraw
from torch import Tensor

from . import lettering, sheet
from .masks import box_of
from .photos import Box, Photo

_PAPER = (32, 32, 32)
_YOURS = (60, 220, 255)
_LINE = 14  # the height of a line of the caption
_MARGIN = 0.2  # of a close-up's box, on each side
_LEAST_MARGIN = 12


def reference(photo: Photo, mask: Tensor, box: Box | None, caption: str, name: str) -> Image.Image:
    """Draw a close-up of a real defect with its outline, and with the `box` that it was found in, if there is one."""
    inner = box or box_of(mask)
    margin = max(round(_MARGIN * max(side.stop - side.start for side in inner)), _LEAST_MARGIN)
    rows, columns = (slice(max(side.start - margin, 0), side.stop + margin) for side in inner)
    crop = replace(photo, array=photo.array[rows, columns])
    boxes = [] if box is None else [(_shifted(box[0], rows.start), _shifted(box[1], columns.start))]
    return place(crop, mask[rows, columns], boxes, caption, name)


def _shifted(span: slice, origin: int) -> slice:
    return slice(span.start - origin, span.stop - origin)


def place(photo: Photo, mask: Tensor, boxes: Sequence[Box], caption: str, name: str) -> Image.Image:
    """Draw a photo with a mask outlined in pink, and the user's own boxes in blue."""
    picture = sheet.outlined(photo, mask)
    scale = picture.width / photo.size[1], picture.height / photo.size[0]
    for rows, columns in boxes:
        corners = [(columns.start * scale[0], rows.start * scale[1]), (columns.stop * scale[0], rows.stop * scale[1])]
        ImageDraw.Draw(picture).rectangle(corners, outline=_YOURS)
    side = max(picture.size)
    panel = Image.new("RGB", (side, side + 2 * _LINE), _PAPER)
    panel.paste(picture, ((side - picture.width) // 2, 2 * _LINE + (side - picture.height) // 2))
    lettering.write(panel, (2, 0), caption)
    lettering.write(panel, (2, _LINE), name.rpartition("/")[2], "grey", size=10)
    return panel


def grid(panels: Sequence[Image.Image]) -> Photo:
    return sheet.contact_sheet(panels, columns=max(math.ceil(math.sqrt(len(panels))), 4))
