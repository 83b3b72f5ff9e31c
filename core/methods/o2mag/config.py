"""O2MAG's settings and presets. The defaults are those behind the paper's figures."""

from pydantic import model_validator

from ...compositing.cut_paste import JitterConfig
from ...diffusion.schedule import MAX_STEPS, MIN_STEPS
from ...settings import Settings, fraction, group, setting
from ..interface import PAPER

ALGORITHM = 2

_INTACT = (
    "intact shell, smooth surface, pristine, flawless, clean, "
    "no crack, no cut, no scratch, no squeeze, perfect condition"
)


class StartJitterConfig(JitterConfig):
    """How a cut-paste start varies, and how much of the model's redrawing of it is kept."""

    redrawn: float = setting(
        1.0,
        "The share of the model's change that is kept is drawn between this and 1. A draw below 0 keeps none of it.",
        minimum=-1.0,
        maximum=1.0,
        step=0.05,
    )


class O2MAGConfig(Settings):
    steps: int = setting(
        50, "The number of DDIM steps, for inversion and for sampling.", minimum=MIN_STEPS, maximum=MAX_STEPS
    )
    guidance: float = setting(
        7.5, "The classifier-free guidance scale, in AGO and in sampling.", minimum=1.0, maximum=30.0, step=0.1
    )
    negative: str = setting(_INTACT, "The negative prompt, which describes an intact surface.")
    ago_steps: int = setting(
        500,
        "The optimiser steps in which AGO fits the prompt to each real defect. 0 leaves the prompt as it is.",
        minimum=0,
        maximum=10_000,
    )
    ago_rate: float = setting(3e-3, "The learning rate of AGO's optimiser, Adam.", minimum=0.0, maximum=1.0, step=1e-4)
    warm_start: float = fraction(0.1, "Until this point, every layer also takes the two photos' queries.")
    first_layer: int = setting(
        -1,
        "After the warm start, keys and values are injected in this layer and all later ones. "
        "-1 chooses from the model: 9 of SD 1.5's 16, as in the paper, and 54 of SDXL's 70.",
        minimum=-1,
        maximum=127,
    )
    temperature: float = setting(
        0.7,
        "DAE divides the logits of attention to the real defect by this. 1 turns that off.",
        minimum=0.05,
        maximum=2.0,
        step=0.05,
    )
    boost: float = setting(
        100.0,
        "DAE multiplies attention to the defect word by this. 1 turns that off.",
        minimum=1.0,
        maximum=10_000.0,
        step=1.0,
    )
    boost_start: float = fraction(0.4, "The boost begins at this point.")
    boost_end: float = fraction(0.8, "The boost ends at this point.")
    cut_paste_start: float = fraction(
        0.0,
        "Above 0, sampling starts at this point, from the real defect pasted into the mask, as in SDEdit.",
        name="seeded_start",
    )
    jitter: StartJitterConfig = group(
        StartJitterConfig(strength=1.0, tint=0.0), prefix="variety_", title="Cut-paste start", name="variety"
    )
    inverted: bool = setting(True, "Find each photo's trajectory by DDIM inversion. Off adds noise to it instead.")
    normal_branch: bool = setting(
        True, "Cells outside the mask attend to the good photo. Off saves that branch, and they attend to each other."
    )

    @model_validator(mode="after")
    def _require_ordered_boost(self) -> "O2MAGConfig":
        if self.boost_start > self.boost_end:
            raise ValueError("The boost's start lies after its end. Swap them.")
        return self


_FAST = O2MAGConfig(
    steps=20,
    guidance=1.0,
    ago_steps=0,
    cut_paste_start=0.7,
    jitter=StartJitterConfig(),
    inverted=False,
    normal_branch=False,
)

PRESETS = {
    PAPER: O2MAGConfig(),
    "seeded": O2MAGConfig(cut_paste_start=0.6, jitter=StartJitterConfig()),
    "fast": _FAST,
    "blended": _FAST.changed(variety_redrawn=-0.5),
}
