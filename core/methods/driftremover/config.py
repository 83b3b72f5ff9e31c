"""DriftRemover's settings and presets. The defaults are those of the paper and its authors' code."""

from pydantic import model_validator

from ...diffusion.schedule import MAX_STEPS, MIN_STEPS
from ...settings import Settings, fraction, group, setting

ALGORITHM = 2


class TextualInversionConfig(Settings):
    """How a token is learned."""

    steps: int = setting(
        2000,
        "The optimiser steps for each token. 0 uses the words, or embedding:name, as they are.",
        minimum=0,
        maximum=100_000,
    )
    rate: float = setting(
        1e-4,
        "The learning rate of AdamW for one picture. It is multiplied by the batch size.",
        minimum=0.0,
        maximum=1.0,
        step=1e-5,
    )
    batch: int = setting(4, "The pictures in each optimiser step.", minimum=1, maximum=64)
    vectors: int = setting(1, "The places that a token takes in a prompt.", minimum=1, maximum=16)


class DescentConfig(Settings):
    """When, and how far, gradient descent on an energy moves the latent."""

    start: float = fraction(0.0, "It begins at this point.")
    end: float = fraction(1.0, "It ends at this point.")
    repeats: int = setting(5, "The most moves that it makes before one sampling step.", minimum=1, maximum=50)
    threshold: float = setting(
        0.01, "The moves stop once the energy is under this.", minimum=0.0, maximum=100.0, step=0.001
    )
    strength: float = setting(
        1.0, "Each move is scaled by this. 0 turns it off.", minimum=0.0, maximum=100.0, step=0.05
    )

    @property
    def acts(self) -> bool:
        """Whether it ever moves a latent."""
        return self.strength > 0 and self.start < self.end

    @model_validator(mode="after")
    def _require_ordered_range(self) -> "DescentConfig":
        if self.start > self.end:
            raise ValueError("The range's start lies after its end. Swap them.")
        return self


class DriftRemoverConfig(Settings):
    steps: int = setting(20, "The number of ancestral sampling steps.", minimum=MIN_STEPS, maximum=MAX_STEPS)
    guidance: float = setting(3.5, "The classifier-free guidance scale.", minimum=1.0, maximum=30.0, step=0.1)
    tokens: TextualInversionConfig = group(TextualInversionConfig(), prefix="token_", title="Textual inversion")
    aar: DescentConfig = group(DescentConfig(start=0.0, end=0.4), prefix="aar_", title="AAR")
    apo: DescentConfig = group(DescentConfig(start=0.7, end=1.0), prefix="apo_", title="APO")
    mask_threshold: float = setting(
        180 / 255,
        "AAR's refined mask is where both tokens' attention maps pass this.",
        minimum=0.0,
        maximum=1.0,
        step=0.001,
        name="level",
    )


PRESETS = {
    "paper": DriftRemoverConfig(),
    "fast": DriftRemoverConfig().changed(token_steps=100, token_batch=2, token_rate=4e-4, aar_repeats=1),
}
