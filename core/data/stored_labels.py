"""Reads an image of a dataset with its labels, given its line in the manifest or in the list of real images."""

from pathlib import Path

from torch import Tensor

from .formats.layout import Entry
from .labels import Label, masks_of
from .manifest import Line, inside
from .masks import read_mask
from .photos import Photo, read_photo


def read_line(folder: Path, line: Line) -> tuple[Photo, dict[str, Tensor], list[Label]]:
    """Return the image, a mask for each type that it shows, with any boxes filled, and a label for each defect."""
    entry = Entry.from_record(line)
    photo = read_photo(inside(folder, entry.image))
    labels = entry.labels_in(folder)
    masks = {kind: read_mask(inside(folder, file), photo) for kind, file in entry.mask_by_type.items()}
    return photo, masks or masks_of(labels), labels
