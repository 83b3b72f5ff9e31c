"""Draws the pictures of a report: the ranking, and photos with their defects and a detector's marks outlined."""

import math

import numpy as np
import torch
from PIL import Image
from scipy import ndimage

from ..data import sheet
from ..data.photos import Photo
from .examples import Example
from .findings import Findings
from .scores import Mistake
from .verdict import BETTER, TOO_CLOSE, WORSE

_SHOWN = 24
_SIDE = 256
_PINK, _GREEN = (255, 40, 200), (40, 255, 100)
_COLOURS = {BETTER: "#7fc59b", WORSE: "#e59a92", TOO_CLOSE: "#e6c573"}
_BASELINE_COLOUR = "#b8c0c8"


def ranking(findings: Findings) -> Photo:
    """Plot each trial's mean AP as a bar, with a dot for each seed, and the margin of its gain over the baseline."""
    from matplotlib.backends.backend_agg import FigureCanvasAgg  # which is slow to import
    from matplotlib.figure import Figure

    trials = findings.ranking
    figure = Figure((10, 1.1 + 0.5 * len(trials)), dpi=130, layout="constrained")
    axes = figure.subplots()
    for row, trial in enumerate(trials):
        change = findings.differences.get(trial)
        axes.barh(row, trial.ap, 0.7, color=_COLOURS[change.verdict] if change else _BASELINE_COLOUR)
        axes.plot([one.ap for one in trial.by_seed], [row - 0.15] * len(trial.by_seed), "k.")
        if change and np.isfinite(change.margin):
            axes.errorbar(trial.ap, row + 0.15, xerr=change.margin, color="black", linewidth=1, capsize=3)
        axes.text(101.5, row, f"{trial.ap:.1f}" + (f"  {change.verdict}" if change else ""), va="center")
    axes.axvline(findings.baseline.ap, color="#555555", linestyle="--", linewidth=1)
    axes.set_yticks(range(len(trials)), [trial.name for trial in trials])
    axes.set(xlim=(0, 100), ylim=(len(trials) - 0.5, -0.5))
    axes.set_xlabel(f"Mean {findings.measure} (%). Dots are seeds. A whisker that clears the dashed line is a verdict.")
    axes.spines[["top", "right"]].set_visible(False)
    canvas = FigureCanvasAgg(figure)
    canvas.draw()
    return Photo(np.asarray(canvas.buffer_rgba())[..., :3].copy())


def missed(findings: Findings) -> Photo:
    """Draw the first photos on which the leading trial missed a defect, or a card that says there are none."""
    misses = findings.leader.misses[:_SHOWN]
    panels = [(miss.photo.name[-28:], [Photo(np.array(mistake(miss)))]) for miss in misses]
    return sheet.labelled_grid(panels or [("No defect was missed.", [Photo.of(torch.zeros(1, _SIDE, 3))])], _SIDE)


def mistake(one: Mistake) -> Image.Image:
    """Draw a photo with the defects that were missed outlined in pink, and what the detector marked in green."""
    label = torch.zeros_like(one.marked)
    for _, box, mask in (one.photo.defects[number] for number in one.missed):
        label[box] |= mask
    return _outlined(one.photo, {_GREEN: one.marked, _PINK: label})


def labelled(example: Example) -> Image.Image:
    """Draw a photo with its defects outlined in pink."""
    return _outlined(example, {_PINK: example.label})


def _outlined(example: Example, masks: dict[tuple[int, int, int], torch.Tensor]) -> Image.Image:
    """Draw a line round each mask, clear of its edge. A small photo is enlarged, so that the line hides little."""
    scale = math.ceil(_SIDE / max(example.label.shape))
    pixels = example.photo().array.repeat(scale, 0).repeat(scale, 1)
    width = max(pixels.shape) // _SIDE + 1
    for colour, mask in masks.items():
        enlarged = mask.numpy().repeat(scale, 0).repeat(scale, 1)
        around = ndimage.maximum_filter(enlarged, 4 * width + 1)
        pixels[around & ~ndimage.binary_erosion(around, iterations=width)] = colour
    return Image.fromarray(pixels)
