"""Draws defects procedurally. Each has an appearance (colours, rim, texture) that can take any number of shapes."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

from .surfaces import Array, axes, colour, log_uniform, mix, noise


class Kind(NamedTuple):
    """A family of defects: the style of its outline, its range of colours, and the words that captions call it by."""

    outline: str
    tone: str
    words: tuple[str, ...]


KINDS = {
    "stain": Kind("blob", "any", ("stain", "color", "colour", "paint", "dye", "contamination", "blot")),
    "spatter": Kind("spots", "any", ("spot", "ink", "dirt", "stain", "color", "colour")),
    "rust": Kind("blob", "rust", ("rust", "corrosion")),
    "hole": Kind("blob", "dark", ("hole", "pit", "blowhole", "dent")),
    "chip": Kind("blob", "light", ("chip", "glue", "fuzz")),
    "break": Kind("blob", "any", ("break", "broken", "damage")),
    "crack": Kind("line", "dark", ("crack", "cut")),
    "scratch": Kind("line", "light", ("scratch", "scuff")),
    "thread": Kind("line", "any", ("thread", "streak")),
}
_RIMMED = {"hole": 0.6, "break": 0.9, "chip": 0.4, "crack": 0.3}  # the chance of a rim


def _tone(rng: Generator, tone: str, base: Array) -> Array:
    """Draw a colour of that tone, for a surface whose own colour is `base`."""
    match tone:
        case "dark":
            return base * rng.uniform(0, 0.7) + 0.08 * colour(rng)
        case "light":
            return base + (1 - base - 0.15 * colour(rng)) * rng.uniform(0.25, 1)
        case "rust":
            return np.array((0.6, 0.28, 0.1), np.float32) * rng.uniform(0.5, 1.3) + 0.1 * colour(rng)
        case _:
            return colour(rng)


@dataclass(frozen=True)
class Defect:
    """The appearance that two defects of the same type have in common. Lengths are in pixels."""

    kind: str
    core: Array
    second: Array
    rim: Array | None
    rim_width: float
    grain: int
    opacity: float
    softness: float
    slack: float
    radius: float
    width: float

    @classmethod
    def random(cls, rng: Generator, base: Array, side: int) -> "Defect":
        """Draw a defect type for pictures of `side` pixels, on a surface whose colour is `base`."""
        kind = str(rng.choice(list(KINDS)))
        core = _tone(rng, KINDS[kind].tone, base)
        rimmed = rng.random() < _RIMMED.get(kind, 0.15)
        return cls(
            kind=kind,
            core=core,
            second=core + (colour(rng) - core) * rng.uniform(0.05, 0.7) ** 2 * 1.5,
            rim=_tone(rng, str(rng.choice(("light", "light", "dark", "any"))), base) if rimmed else None,
            rim_width=rng.uniform(1.5, 6),
            grain=int(rng.integers(1, 6)),
            opacity=1.0 if rng.random() < 0.6 else rng.uniform(0.3, 1),
            softness=log_uniform(rng, 0.8, 4),
            slack=0.0 if rng.random() < 0.7 else rng.uniform(0, 2.5),
            radius=log_uniform(rng, 6, 0.26 * side),
            width=log_uniform(rng, 1.2, 6),
        )

    def draw(self, rng: Generator, image: Array) -> tuple[Array, NDArray[np.bool_]]:
        """Return the image with one such defect, and its label, which `slack` makes as loose as people draw them."""
        side = len(image)
        depth = self._depth(rng, side)
        mottling = np.clip(0.5 + 0.6 * noise(rng, side, self.grain), 0, 1)
        paint = mix(self.core, self.second, mottling)
        if self.rim is not None:
            width = min(self.rim_width, 0.45 * float(depth.max()))
            uneven_width = width * (1 + 0.4 * noise(rng, side, 4))
            paint = mix(paint, self.rim, np.clip(uneven_width - depth + 0.5, 0, 1))
        softness = min(self.softness, float(depth.max()))
        alpha = self.opacity * np.clip(0.4 + depth / softness, 0, 1)
        return mix(image, paint, alpha), depth > -self.slack

    def _depth(self, rng: Generator, side: int) -> Array:
        """Draw an outline, and return roughly how far each pixel lies inside it. The depth is negative outside."""
        along, across = axes(side, side * rng.uniform(0.28, 0.72, 2), rng.uniform(0, np.pi))
        radius = self.radius * rng.uniform(0.8, 1.2)
        match KINDS[self.kind].outline:
            case "line":
                wander = rng.uniform(0.3, 2.5) * noise(rng, side, 5) + rng.normal(0, 0.4) * along**2 / side
                ends = min(0.42 * side, 3 * radius) - np.abs(along)
                half_width = self.width * (1 + 0.25 * noise(rng, side, 4))
                depth = np.minimum(half_width - np.abs(across - wander), ends / 2)
            case "spots":
                distance = np.hypot(along, 1.4 * across) / (1.6 * radius)
                depth = 3.5 * noise(rng, side, 5) + 2 - 5 * distance**2
            case _:
                squash = rng.uniform(1, 1.5)
                ragged = rng.uniform(0.06, 0.25) * radius * noise(rng, side, 4 if radius < 12 else 5)
                depth = radius - np.hypot(along / squash, across * squash) + ragged
        return depth + max(0.0, 1.2 - float(depth.max()))  # so that some pixel is always inside
