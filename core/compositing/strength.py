"""Making drawn defects fainter or bolder than the real one."""

import numpy as np
from pydantic import model_validator

from ..settings import Settings, setting


class Strength(Settings):
    """The range of a factor on each finished defect's difference from its good photo, whichever method drew it."""

    min_strength: float = setting(
        1.0,
        "Each defect's difference from its good photo is multiplied by a random factor from this to max_strength. "
        "Below 1 makes defects fainter.",
        minimum=0.2,
        maximum=3.0,
        step=0.05,
    )
    max_strength: float = setting(
        1.0, "The largest such factor. Above 1 makes defects bolder.", minimum=0.2, maximum=3.0, step=0.05
    )

    @model_validator(mode="after")
    def _require_ordered_range(self) -> "Strength":
        if self.min_strength > self.max_strength:
            raise ValueError("min_strength is above max_strength. Give both, with the smaller as min_strength.")
        return self

    def draw(self, seed: int) -> float:
        # The second word keeps this draw apart from those that the method makes with the same seed.
        return np.random.default_rng([seed, 1]).uniform(self.min_strength, self.max_strength)
