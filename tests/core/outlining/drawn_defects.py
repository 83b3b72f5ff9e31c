"""Drawn photos of defects on a rough surface, with their true masks."""

import numpy as np
import torch
from PIL import Image, ImageDraw
from shapes import speckle

from flawsmith.core.data.masks import box_of
from flawsmith.core.data.photos import Photo

SIZE = 128, 160
SHAPES = {
    "blot": lambda pen: pen.polygon([(50, 40), (100, 46), (108, 70), (80, 66), (70, 90), (54, 80)], 1),
    "crack": lambda pen: pen.line([(30, 30), (60, 50), (75, 48), (100, 85), (130, 100)], 1, 3),
    "bend": lambda pen: pen.line([(30, 30), (34, 95), (130, 100)], 1, 3),  # which misses the centre of its box
    "loop": lambda pen: pen.ellipse((35, 25, 125, 105), None, 1, 3),
    "chip": lambda pen: pen.ellipse((-30, -25, 35, 30), 1),  # in the frame's corner
}


def defect(shape, change=-0.25):
    """Return a photo's pixels, and the mask of the defect, whose colour differs from the surface's by `change`."""
    image = Image.new("1", SIZE[::-1])
    SHAPES[shape](ImageDraw.Draw(image))
    truth = torch.from_numpy(np.array(image))
    return speckle(SIZE, spread=0.15) + truth[..., None] * torch.tensor(change), truth


def drawn(shape, change=-0.25):
    pixels, truth = defect(shape, change)
    return Photo.of(pixels), truth


def loose_box(truth, slack=6):
    return tuple(slice(max(side.start - slack, 0), side.stop + slack) for side in box_of(truth))


def iou(one, other):
    return float((one & other).sum() / (one | other).sum())
