"""Draws examples that imitate textual inversion: a caption's word has an embedding that describes its appearance."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from .defects import KINDS, Defect
from .examples import Caption, Example, Task, defect_word, draw_example, naming, unknown_word
from .surfaces import MATERIALS, Array, Surface

_OUTLINES = sorted({kind.outline for kind in KINDS.values()})
_PATTERNS = sorted(set(MATERIALS.values()))
_DEFECT_FEATURES = 16 + len(_OUTLINES)
_SURFACE_FEATURES = 10 + len(_PATTERNS)
FEATURES = _DEFECT_FEATURES + _SURFACE_FEATURES


def token_batch(rng: Generator, side: int, pairs: int) -> list[Example]:
    """Draw what DriftRemover asks of a model: short prompts and the empty one, mostly with a box to fill."""
    return [_example(rng, side) for _ in range(2 * pairs)]


def _example(rng: Generator, side: int) -> Example:
    surface = Surface.random(rng)
    defect = Defect.random(rng, surface.base, side)
    defect = replace(defect, radius=rng.uniform(6, 0.24 * side), slack=0.0)
    grey = rng.random() < 0.25
    lead = str(rng.choice(("", "", "", "a photo of a ", "a photo of ")))
    roll = rng.random()
    if roll < 0.18:
        caption = Caption("")
        flawed = rng.random() < 0.6
    elif roll < 0.28:
        thing = unknown_word(rng) if rng.random() < 0.6 else surface.name
        caption = Caption(lead + thing, thing, appearance=_appearance(None, surface, grey))
        flawed = False
    elif roll < 0.62:
        flaw = defect_word(rng, defect)
        thing = str(rng.choice((surface.name, unknown_word(rng))))
        # Injection teaches the model to disregard the word in O2MAG's prompt, so that prompt needs the most practice.
        caption = naming(thing, flaw) if rng.random() < 0.85 else Caption(lead + flaw, defect=flaw)
        flawed = True
    else:
        flaw = unknown_word(rng) if rng.random() < 0.3 else defect_word(rng, defect)
        # A token learned from one photo picks up the surface too, and must still point at the defect.
        described_surface = surface if rng.random() < 0.5 else None
        caption = Caption(lead + flaw, defect=flaw, appearance=_appearance(defect, described_surface, grey))
        flawed = True
    task: Task = "inpaint" if rng.random() < 0.65 else "blend"
    return draw_example(rng, side, surface, defect if flawed else None, task=task, captions=[caption], grey=grey)


def _appearance(defect: Defect | None, surface: Surface | None, grey: bool) -> tuple[float, ...]:
    """Return the defect's features and then the surface's, each of about unit size. What is not described is zeros."""
    of_defect = [0.0] * _DEFECT_FEATURES if defect is None else _defect_features(defect, grey)
    of_surface = [0.0] * _SURFACE_FEATURES if surface is None else _surface_features(surface, grey)
    if defect is not None:
        of_surface = [feature / 2 for feature in of_surface]
    return tuple(of_defect + of_surface)


def _defect_features(defect: Defect, grey: bool) -> list[float]:
    return [
        2.0,  # says that a defect is described
        *_colour_features(defect.core, grey),
        *_colour_features(defect.second, grey),
        *_colour_features(defect.rim, grey),
        0.0 if defect.rim is None else defect.rim_width / 2,
        defect.grain / 2 - 1.5,
        5 * (1 - defect.opacity),
        defect.softness - 2,
        defect.radius / 6 - 2.5,
        defect.width / 2 - 1.5,
        *(2.0 if outline == KINDS[defect.kind].outline else 0.0 for outline in _OUTLINES),
    ]


def _surface_features(surface: Surface, grey: bool) -> list[float]:
    return [
        1.0,  # says that a surface is described
        *_colour_features(surface.base, grey),
        float(np.log(np.abs(surface.tint).mean())) + 3.7,
        surface.grain / 2 - 1,
        float(surface.backdrop is not None),
        *_colour_features(surface.backdrop, grey),
        *(float(pattern == MATERIALS[surface.name]) for pattern in _PATTERNS),
    ]


def _colour_features(rgb: Array | None, grey: bool) -> list[float]:
    if rgb is None:
        return [0.0] * 3
    rgb = rgb.clip(0, 1)
    if grey:
        rgb = np.full(3, rgb.mean())
    return [5 * (float(value) - 0.45) for value in rgb]
