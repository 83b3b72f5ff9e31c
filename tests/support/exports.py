"""A small dataset of awkward labels, in any format."""

from contextlib import closing

import numpy as np
import torch
from PIL import Image, ImageDraw
from shapes import box, speckle

from flawsmith.core.data import manifest, memory
from flawsmith.core.data.checking import checked
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.data.writer import DatasetWriter, Export

SIZE = 96, 128
TYPES = ["crack", 'no: "#1" ../é']


def _drawn(draw):
    image = Image.new("1", SIZE[::-1])
    draw(ImageDraw.Draw(image))
    return torch.from_numpy(np.array(image) > 0)


LABELS = [
    _drawn(lambda pen: pen.ellipse((30, 20, 90, 80), outline=1, width=5)),
    _drawn(lambda pen: pen.line((5, 9, 100, 60), fill=1)),
    box(SIZE, 40, 50, 3, 3),
    box(SIZE, 17, 9, 1, 70),
    box(SIZE, 0, 0, 1, 1) | box(SIZE, 90, 120, 6, 8),
]


def write(folder, format, labels=LABELS, photos=None):
    """Returns each sample's image file with its type and label."""
    photos = photos or memory.good_photos([speckle(labels[0].shape, seed) for seed in (0, 1, 2, 3, 4, 0)], Photo.of)
    inputs = checked(DefectSet({kind: [] for kind in TYPES}, photos))
    with closing(DatasetWriter(folder, inputs, Export(format=format, validation=0.4), "nut")) as writer:
        for index, label in enumerate(labels):
            for kind in TYPES:
                good = list(writer.usable)[index % len(writer.usable)]
                photo = writer.inputs.good[good].read()
                photo.array[label.numpy()] //= 4
                writer.add(writer.encoder.encode(kind, index, good, photo, {kind: label}, {}))
    return {folder / line["image"]: (line["defect"], labels[line["index"]]) for line in manifest.lines(folder)}
