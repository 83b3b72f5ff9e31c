"""Reads what was painted in ComfyUI's mask editor, which saves the paint as a picture's transparency."""

import torch
from torch import Tensor

from ..errors import InputError
from .masks import binarise, box_of
from .photos import Photo

_ONE_COLOUR = 2 / 255  # the most by which the pixels of a brush stroke deviate


def is_backdrop(mask: Tensor) -> bool:
    """Return whether a mask lies round something else, along most of the frame's edge. A filled box never does."""
    edge = torch.cat([mask[0], mask[-1], mask[:, 0], mask[:, -1]])
    return bool(edge.float().mean() > 0.5) and not mask[box_of(mask)].all()


def require_no_backdrop(mask: Tensor, name: str) -> Tensor:
    """Return the mask of a defect, or of a place for one, unless it marks what lies round the part."""
    if is_backdrop(mask):
        raise InputError(
            f"{name} runs along most of the frame's edge, as an inverted mask or a transparent backdrop does. "
            "Invert it, or press Clear in the mask editor and paint only the defect."
        )
    return mask


def transparent(picture: Photo, name: str) -> Tensor | None:
    """Return where a picture is transparent, or None if it is opaque all over."""
    if picture.array.shape[2] < 4 or (picture.array[..., 3] == picture.white).all():
        return None
    return binarise(1 - picture.pixels()[..., 3], name)


def is_strokes(picture: Photo) -> bool:
    """Return whether all that is opaque in a transparent picture has one colour, as in a layer of brush strokes."""
    pixels = picture.pixels()
    colours = pixels[pixels[..., 3] == pixels[..., 3].max()][:, :3]
    return bool(colours.std(0, correction=0).max() <= _ONE_COLOUR)
