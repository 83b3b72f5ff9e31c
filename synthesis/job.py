"""Everything, besides photos and a model, that decides what a job makes."""

from dataclasses import dataclass

from ..methods.settings import DEFAULT, Settings

DEFAULT_OBJECT = "part"
MAX_SEED = 2**64 - 1


@dataclass(frozen=True)
class Job:
    defect: str
    object: str = DEFAULT_OBJECT
    seed: int = 0
    focus: bool = True
    settings: Settings = DEFAULT

    @property
    def reference_prompt(self) -> str:
        return f"a photo of a {self.object.strip() or DEFAULT_OBJECT}"

    @property
    def prompt(self) -> str:
        return f"{self.reference_prompt} with a {self.defect}"
