"""Plots an evaluation: its scores, and the real defects that the detector missed."""

import math
from collections.abc import Mapping, Sequence

import numpy as np
from matplotlib.backends.backend_agg import FigureCanvasAgg
from matplotlib.figure import Figure
from torch import Tensor

from ..data.photos import Photo
from .examples import Example

_SHOWN = 24
_COLUMNS = 6


def chart(scores: Mapping[str, float], by_type: Mapping[str, float], title: str) -> Photo:
    """Plot two bar charts side by side: the overall scores, and the pixel AP of each defect type."""
    rows = max(len(scores), len(by_type))
    figure = Figure((10, 1.2 + 0.4 * rows), layout="constrained")
    figure.suptitle(title)
    panels = ("Scores on real photos (%)", scores), ("Pixel AP by defect type (%)", by_type)
    for axes, (heading, values) in zip(figure.subplots(1, 2), panels, strict=True):
        bars = axes.barh(range(len(values)), list(values.values()), color="#3b6ea5")
        axes.bar_label(bars, fmt="%.1f", padding=3)
        axes.set_yticks(range(len(values)), list(values), parse_math=False)
        axes.set(xlim=(0, 112), ylim=(rows - 0.5, -0.5), xticks=range(0, 101, 20), title=heading)
        axes.spines[["top", "right"]].set_visible(False)
    return _drawn(figure)


def missed(examples: Sequence[tuple[Example, Tensor]]) -> Photo:
    """Plot the missed examples, with each real defect outlined in pink and what the detector marked in green."""
    shown = examples[:_SHOWN]
    rows = max(1, math.ceil(len(shown) / _COLUMNS))
    figure = Figure((2 * _COLUMNS, 0.4 + 2.2 * rows), layout="constrained")
    figure.suptitle(f"Real defects missed: {len(examples)}. Pink is the defect, and green what was found.")
    for number, (example, found) in enumerate(shown, 1):
        axes = figure.add_subplot(rows, _COLUMNS, number)
        axes.imshow(example.image.permute(1, 2, 0).numpy())
        for mask, colour in ((example.label, "#ff28c8"), (found, "#28ff64")):
            if mask.any() and not mask.all():
                axes.contour(mask.numpy(), [0.5], colors=colour, linewidths=0.8)
        axes.set_title(example.name[-30:], fontsize=8, parse_math=False)
        axes.set_axis_off()
    return _drawn(figure)


def _drawn(figure: Figure) -> Photo:
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Photo(np.asarray(canvas.buffer_rgba())[..., :3].copy())
