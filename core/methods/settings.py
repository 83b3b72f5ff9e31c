"""Both methods' settings, with the defaults behind the papers' figures.

Ranges are fractions of the noise schedule, from 0 at pure noise to 1 at the clean image.
"""

from dataclasses import dataclass, replace

MIN_STEPS, MAX_STEPS = 2, 500
MAX_AGO_STEPS = 10_000
MAX_TOKEN_STEPS = 100_000


@dataclass(frozen=True)
class JitterConfig:
    """How far the look of a seeded start's warped defect may stray from the real one's."""

    strength: float = 1.0  # the most by which its contrast with the surface is multiplied or divided
    tint: float = 0.0  # the spread of a shift in its colour, as a share of its contrast
    redrawn: float = 1.0  # the share of the model's change that is kept is drawn from here to 1; below 0 is none


@dataclass(frozen=True)
class O2MAGConfig:
    """O2MAG's."""

    steps: int = 50
    guidance: float = 7.5
    negative: str = "no crack, no scratch, smooth surface"
    ago_steps: int = 500
    ago_rate: float = 3e-3
    warm_start: float = 0.1
    first_layer: int = -1  # below 0, chosen from the model's structure: 9 for SD 1.5
    temperature: float = 0.7
    boost: float = 100.0
    boost_start: float = 0.4
    boost_end: float = 0.8
    seeded_start: float = 0.0  # above 0, sampling starts this far down, from the real defect warped into the mask
    variety: JitterConfig = JitterConfig()
    inverted: bool = True  # without it, a photo's trajectory is its latent plus noise
    normal_branch: bool = True  # without it, cells outside the mask read their own keys


@dataclass(frozen=True)
class TextualInversionConfig:
    """`rate` is for one picture, and is multiplied by `batch`."""

    steps: int = 2000
    rate: float = 1e-4
    batch: int = 4
    vectors: int = 1


@dataclass(frozen=True)
class DescentConfig:
    """When and how hard one of DriftRemover's energies moves the latent."""

    start: float
    end: float
    repeats: int = 5
    threshold: float = 0.01
    strength: float = 1.0


@dataclass(frozen=True)
class DriftRemoverConfig:
    """DriftRemover's. `level` is what an attention map must pass to count towards the refined mask."""

    steps: int = 20
    guidance: float = 3.5
    tokens: TextualInversionConfig = TextualInversionConfig()
    aar: DescentConfig = DescentConfig(0.0, 0.4)
    apo: DescentConfig = DescentConfig(0.7, 1.0)
    level: float = 180 / 255


DEFAULT = O2MAGConfig()
DRIFT = DriftRemoverConfig()
_VARIED = JitterConfig(strength=1.25, tint=0.1)
_FAST = O2MAGConfig(
    steps=20, guidance=1.0, ago_steps=0, seeded_start=0.7, variety=_VARIED, inverted=False, normal_branch=False
)
PRESETS = {
    "paper": DEFAULT,
    "seeded": O2MAGConfig(seeded_start=0.6, variety=_VARIED),
    "fast": _FAST,
    "blended": replace(_FAST, variety=replace(_VARIED, redrawn=-0.5)),
}
