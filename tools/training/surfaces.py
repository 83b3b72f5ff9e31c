"""Draws surfaces procedurally: a material, sometimes as a part on a backdrop. Images are (H, W, 3) in [0, 1]."""

import colorsys
from dataclasses import dataclass
from functools import cache

import numpy as np
from numpy.random import Generator
from numpy.typing import NDArray

Array = NDArray[np.floating]
_BANK_SIDE = 256
_GRAINS = (0.6, 1.0, 1.6, 2.5, 4.0, 7.0, 12.0, 22.0)
MATERIALS = {
    "metal": "brushed",
    "wood": "brushed",
    "fabric": "woven",
    "grid": "ruled",
    "leather": "veined",
    "stone": "speckled",
    "tile": "speckled",
    "plastic": "mottled",
    "ceramic": "mottled",
}


@cache
def _bank(grain: int, stretch: int) -> Array:
    """Return a tiling noise field of unit variance. Cropping one at random is much cheaper than filtering new noise."""
    white_noise = np.random.default_rng([grain, stretch]).standard_normal((_BANK_SIDE, _BANK_SIDE))
    spectrum = np.fft.fft2(white_noise)
    frequencies = np.fft.fftfreq(_BANK_SIDE)
    rows, columns = np.meshgrid(frequencies, frequencies, indexing="ij")
    turn = stretch * np.pi / 8
    along = rows * np.cos(turn) + columns * np.sin(turn)
    across = columns * np.cos(turn) - rows * np.sin(turn)
    elongation = 9 if stretch else 1
    radius = np.hypot(along * elongation, across) * 2 * np.pi * _GRAINS[grain]
    field = np.fft.ifft2(spectrum / (1 + radius**2) ** 1.5).real
    return np.tile((field - field.mean()) / field.std(), (2, 2)).astype(np.float32)


def noise(rng: Generator, side: int, grain: int, stretch: int = 0) -> Array:
    """Draw a square of smooth noise.

    `grain` runs from 0 (fine) to 7 (coarse). A `stretch` from 1 to 8 elongates the noise in one of eight directions.
    """
    top, left = rng.integers(_BANK_SIDE, size=2)
    sign = np.float32(rng.choice((-1, 1)))
    return _bank(grain, stretch)[top : top + side, left : left + side] * sign


def log_uniform(rng: Generator, low: float, high: float) -> float:
    """Draw a number between `low` and `high` whose logarithm is uniform."""
    return float(np.exp(rng.uniform(np.log(low), np.log(high))))


def colour(rng: Generator) -> Array:
    """Draw an RGB colour of any hue, with a slight bias towards low saturation."""
    rgb = colorsys.hsv_to_rgb(rng.random(), rng.random() ** 1.3, rng.uniform(0.06, 1))
    return np.array(rgb, dtype=np.float32)


def axes(side: int, centre: NDArray[np.floating], turn: float) -> tuple[Array, Array]:
    """Return each pixel's coordinates from `centre`, along and across the direction at `turn` radians."""
    rows = np.arange(side, dtype=np.float32)[:, None] - float(centre[0])
    columns = np.arange(side, dtype=np.float32)[None] - float(centre[1])
    cos, sin = float(np.cos(turn)), float(np.sin(turn))
    return rows * cos + columns * sin, columns * cos - rows * sin


def mix(under: Array, over: Array, alpha: Array) -> Array:
    """Blend `over` onto `under` by an (H, W) alpha. Either may be an image or a single colour."""
    return under + (over - under) * alpha[..., None]


@dataclass(frozen=True)
class Surface:
    """The material and colours that two photos of the same product have in common."""

    name: str
    base: Array
    tint: Array
    grain: int
    stretch: int
    period: float
    backdrop: Array | None

    @classmethod
    def random(cls, rng: Generator) -> "Surface":
        """Draw a product's material and colours, and sometimes a backdrop."""
        base = 0.08 + 0.84 * colour(rng)
        tint = log_uniform(rng, 0.008, 0.11) * (0.4 + base + 0.15 * rng.standard_normal(3, dtype=np.float32))
        return cls(
            name=str(rng.choice(list(MATERIALS))),
            base=base,
            tint=tint,
            grain=int(rng.integers(5)),
            stretch=int(rng.integers(1, 9)),
            period=log_uniform(rng, 4, 36),
            backdrop=colour(rng) if rng.random() < 0.45 else None,
        )

    def draw(self, rng: Generator, side: int) -> tuple[Array, Array]:
        """Draw one photo of the product. Return it with a soft mask of where the part is."""
        light = 1 + rng.uniform(0.01, 0.1) * noise(rng, side, 7) + rng.normal(0, 0.03)
        image = (self.base + self._pattern(rng, side)[..., None] * self.tint) * light[..., None]
        if self.backdrop is None:
            return image, np.ones((side, side), np.float32)
        along, across = axes(side, side * rng.uniform(0.3, 0.7, 2), rng.uniform(0, np.pi))
        radii = side * rng.uniform(0.38, 0.9, 2).astype(np.float32)
        power = float(rng.choice((2, 2, 6)))  # an ellipse, or a rounded rectangle
        reach = (np.abs(along / radii[0]) ** power + np.abs(across / radii[1]) ** power) ** (1 / power)
        depth = (1 - reach) * radii.min() + 1.5 * noise(rng, side, 6)
        shade = 1 - rng.uniform(-0.2, 0.5) * np.exp(-np.abs(depth) / rng.uniform(2, 14))
        part = np.clip(depth / rng.uniform(1, 4), 0, 1)
        return mix(self.backdrop, image, part) * shade[..., None], part

    def _pattern(self, rng: Generator, side: int) -> Array:
        fine = noise(rng, side, self.grain)
        coarse = noise(rng, side, self.grain + 3)
        along, across = axes(side, side * rng.random(2), self.stretch * np.pi / 8)
        waves = [np.sin((axis + 0.5 * coarse) * (2 * np.pi / self.period)) for axis in (along, across)]
        match MATERIALS[self.name]:
            case "brushed":
                return noise(rng, side, self.grain, self.stretch) + 0.3 * fine
            case "woven":
                return 1.4 * waves[0] + waves[0] * waves[1] + 0.4 * fine
            case "ruled":
                return 4 * np.clip(np.maximum(*waves) - 0.8, 0, 1) / 0.2 - 0.5 + 0.3 * fine
            case "veined":
                return 0.5 + 0.5 * fine - 2.5 * np.exp(-((3 * noise(rng, side, self.grain + 2)) ** 2))
            case "speckled":
                return fine - np.clip(noise(rng, side, self.grain + 1) - 1.2, 0, 2) * 2
            case _:
                return 0.3 * fine + 0.7 * coarse
