"""Everything, besides photos and a model, that decides what a job makes."""

from dataclasses import asdict, dataclass, replace
from typing import Any

from ..errors import InputError
from ..methods.settings import DEFAULT, DRIFT, MIN_STEPS, DriftSettings, Settings

DEFAULT_OBJECT = "part"
MAX_SEED = 2**64 - 1
METHODS = ("o2mag", "driftremover")


def settings_for(method: str, steps: int, ago_steps: int, token_steps: int) -> Settings | DriftSettings:
    """The paper's settings for one of `METHODS`, with these step counts. 0 `steps` are the paper's too."""
    if 0 < steps < MIN_STEPS:
        raise InputError(f"Sampling takes at least {MIN_STEPS} steps. Set more, or 0 for the method's own number.")
    if method == "o2mag":
        return Settings(steps=steps or DEFAULT.steps, ago_steps=ago_steps)
    return DriftSettings(steps=steps or DRIFT.steps, tokens=replace(DRIFT.tokens, steps=token_steps))


@dataclass(frozen=True)
class Job:
    defect: str
    object: str = DEFAULT_OBJECT
    seed: int = 0
    focus: bool = True
    settings: Settings | DriftSettings = DEFAULT

    @property
    def thing(self) -> str:
        return self.object.strip() or DEFAULT_OBJECT

    @property
    def reference_prompt(self) -> str:
        return f"a photo of a {self.thing}"

    @property
    def prompt(self) -> str:
        return f"{self.reference_prompt} with a {self.defect}"

    def record(self) -> dict[str, Any]:
        """For a manifest. DriftRemover's prompt is its learned token, which has no text."""
        o2mag = isinstance(self.settings, Settings)
        method = {"method": "o2mag", "prompt": self.prompt} if o2mag else {"method": "driftremover"}
        words = {"defect": self.defect, "object": self.object}
        return {**words, "seed": self.seed, "focus": self.focus, **method, **asdict(self.settings)}
