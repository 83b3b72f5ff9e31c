"""The contact sheet: each sample whole with its label outlined, beside a close-up without the outline."""

from collections.abc import Sequence

import torch
from PIL import Image, ImageChops, ImageDraw, ImageFilter, ImageOps
from torch import Tensor

from .masks import bounds
from .photos import Photo, rgb

_SIDE = 224
_GAP = 6
_CAPTION = 18
_COLUMNS = 3
_PAPER = (32, 32, 32)
_OUTLINE = (255, 40, 200)


def tile(pixels: Tensor, label: Tensor, caption: str) -> Image.Image:
    photo = Photo(rgb(pixels)).image()
    whole = ImageOps.contain(photo, (_SIDE, _SIDE))
    small = torch.nn.functional.adaptive_max_pool2d(label[None].float(), (whole.height, whole.width))
    inside = Photo(small.permute(1, 2, 0)).image()
    grown = inside.filter(ImageFilter.MaxFilter(3))
    whole.paste(_OUTLINE, mask=ImageChops.subtract(grown.filter(ImageFilter.MaxFilter(3)), grown))

    top, left, bottom, right = bounds(label)
    side = min(max(2 * (bottom - top), 2 * (right - left), 32), *label.shape)
    top = min(max((top + bottom - side) // 2, 0), photo.height - side)
    left = min(max((left + right - side) // 2, 0), photo.width - side)
    close_up = photo.crop((left, top, left + side, top + side)).resize((_SIDE, _SIDE))

    out = Image.new("RGB", (2 * _SIDE, _SIDE + _CAPTION), _PAPER)
    out.paste(whole, ((_SIDE - whole.width) // 2, _CAPTION + (_SIDE - whole.height) // 2))
    out.paste(close_up, (_SIDE, _CAPTION))
    ImageDraw.Draw(out).text((2, 3), caption, fill="white")
    return out


def contact_sheet(tiles: Sequence[Image.Image]) -> Image.Image:
    width, height = (side + _GAP for side in tiles[0].size)
    sheet = Image.new("RGB", (width * min(len(tiles), _COLUMNS), height * -(-len(tiles) // _COLUMNS)), _PAPER)
    for number, image in enumerate(tiles):
        sheet.paste(image, (number % _COLUMNS * width + _GAP // 2, number // _COLUMNS * height))
    return sheet
