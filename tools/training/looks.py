"""Examples captioned as a learned token would caption them: by a word whose embedding also says what it looks like."""

from dataclasses import replace

import numpy as np
from numpy.random import Generator

from .defects import KINDS, Defect
from .examples import Caption, Example, Task, draw_example, naming, unknown_word
from .surfaces import MATERIALS, Array, Surface

_OUTLINES = sorted({outline for outline, _, _ in KINDS.values()})
_PATTERNS = sorted(set(MATERIALS.values()))
_DEFECT_FEATURES, _SURFACE_FEATURES = 16 + len(_OUTLINES), 10 + len(_PATTERNS)
FEATURES = _DEFECT_FEATURES + _SURFACE_FEATURES


def token_batch(rng: Generator, side: int, pairs: int) -> list[Example]:
    """What DriftRemover asks of a model: short prompts and the empty one, mostly with a box to fill."""
    return [_example(rng, side) for _ in range(2 * pairs)]


def _example(rng: Generator, side: int) -> Example:
    surface = Surface.random(rng)
    defect = replace(Defect.random(rng, surface.base, side), radius=rng.uniform(6, 0.24 * side), slack=0.0)
    grey = rng.random() < 0.25
    lead = str(rng.choice(("", "", "", "a photo of a ", "a photo of ")))
    roll = rng.random()
    if roll < 0.18:
        caption, flawed = Caption(""), rng.random() < 0.6
    elif roll < 0.28:
        thing = unknown_word(rng) if rng.random() < 0.6 else surface.name
        caption, flawed = Caption(lead + thing, thing, look=_look(None, surface, grey)), False
    elif roll < 0.62:
        flaw, thing = str(rng.choice(KINDS[defect.kind][2])), str(rng.choice((surface.name, unknown_word(rng))))
        # Grafts teach the model to disregard the word in O2MAG's prompt, so that one needs the most practice.
        caption, flawed = naming(thing, flaw) if rng.random() < 0.85 else Caption(lead + flaw, defect=flaw), True
    else:
        flaw = unknown_word(rng) if rng.random() < 0.3 else str(rng.choice(KINDS[defect.kind][2]))
        # A token learned from one photo picks up the surface too, and must still point at the defect.
        look = _look(defect, surface if rng.random() < 0.5 else None, grey)
        caption, flawed = Caption(lead + flaw, defect=flaw, look=look), True
    task: Task = "inpaint" if rng.random() < 0.65 else "blend"
    return draw_example(rng, side, surface, defect if flawed else None, task=task, captions=[caption], grey=grey)


def _look(defect: Defect | None, surface: Surface | None, grey: bool) -> tuple[float, ...]:
    """Features of about unit size, and zeros for what is not described."""

    def colour(rgb: Array | None) -> list[float]:
        if rgb is None:
            return [0.0] * 3
        rgb = rgb.clip(0, 1)
        return [5 * (float(level) - 0.45) for level in (np.full(3, rgb.mean()) if grey else rgb)]

    flaw, thing = [0.0] * _DEFECT_FEATURES, [0.0] * _SURFACE_FEATURES
    if defect is not None:
        rimmed = defect.rim is not None
        flaw = [2, *colour(defect.core), *colour(defect.second), *colour(defect.rim), rimmed * defect.rim_width / 2]
        flaw += [defect.grain / 2 - 1.5, 5 * (1 - defect.opacity), defect.softness - 2, defect.radius / 6 - 2.5]
        flaw += [defect.width / 2 - 1.5, *(2.0 * (KINDS[defect.kind][0] == outline) for outline in _OUTLINES)]
    if surface is not None:
        thing = [1, *colour(surface.base), float(np.log(np.abs(surface.tint).mean())) + 3.7, surface.grain / 2 - 1]
        thing += [surface.backdrop is not None, *colour(surface.backdrop)]
        thing += [MATERIALS[surface.name] == pattern for pattern in _PATTERNS]
        thing = [feature / 2 for feature in thing] if defect is not None else thing
    return tuple(map(float, flaw + thing))
