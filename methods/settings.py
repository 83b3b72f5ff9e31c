"""O2MAG's settings. The defaults are those behind the paper's figures."""

from dataclasses import dataclass

MIN_STEPS, MAX_STEPS = 2, 500
MAX_AGO_STEPS = 10_000


@dataclass(frozen=True)
class Settings:
    """Ranges are fractions of the noise schedule, from 0 at pure noise to 1 at the clean image."""

    steps: int = 50
    guidance: float = 7.5
    negative: str = "no crack, no scratch, smooth surface"
    ago_steps: int = 500
    ago_rate: float = 3e-3
    warm_start: float = 0.1
    first_layer: int = 9
    temperature: float = 0.7
    boost: float = 100.0
    boost_start: float = 0.4
    boost_end: float = 0.8


DEFAULT = Settings()
