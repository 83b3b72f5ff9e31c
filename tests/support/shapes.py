"""Seeded masks and photos for property-based tests."""

import numpy as np
import torch
from hypothesis import strategies as st
from PIL import Image, ImageDraw

seeds = st.integers(0, 2**32 - 1)


@st.composite
def masks(draw, sides=(24, 260)):
    """A line, blob or ring anywhere in a frame of any shape, down to one pixel."""
    height, width = draw(st.integers(*sides)), draw(st.integers(*sides))
    xs, ys = (sorted(draw(st.tuples(*[st.integers(0, side - 1)] * 2))) for side in (width, height))
    image, box = Image.new("1", (width, height)), (xs[0], ys[0], xs[1], ys[1])
    pen, kind = ImageDraw.Draw(image), draw(st.sampled_from(["line", "blob", "ring"]))
    if kind == "line":
        pen.line(box, fill=1)
    else:
        pen.ellipse(box, fill=kind == "blob", outline=1, width=3)
    pen.point((xs[0], (ys[0] + ys[1]) // 2), fill=1)
    return torch.from_numpy(np.array(image))


def box(size, top, left, height, width):
    mask = torch.zeros(size, dtype=torch.bool)
    mask[top : top + height, left : left + width] = True
    return mask


def speckle(size, seed=0, channels=3, level=0.5, spread=0.1):
    return level + spread * (torch.rand(*size, channels, generator=torch.Generator().manual_seed(seed)) - 0.5)
