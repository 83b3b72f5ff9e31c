"""A job: everything, apart from the model, that decides which samples are made."""

from collections.abc import Mapping
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import field_validator

from ..compositing.strength import Strength
from ..compositing.verdict import CheckKind
from ..data.augment import Augmentation
from ..data.sets import DefectSet
from ..methods import method_named
from ..methods.interface import MaskKind, Method, Setup
from ..placement.config import Placement
from ..placement.pieces import separated
from ..placement.planner import Planner
from ..progress import Progress
from ..settings import MAX_SEED, Settings, group, setting

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

ALGORITHM = 2
"""The version of placing, blending and checking. Raise it whenever a sample changes by more than rounding."""

DEFAULT_OBJECT = "part"


class JobSettings(Settings):
    """The settings that every method shares."""

    object: str = setting(DEFAULT_OBJECT, "A word or two for the part, which goes into prompts.")
    seed: int = setting(0, "The same inputs and seed give the same samples.", minimum=0, maximum=MAX_SEED)
    focus: bool = setting(
        True, "The model works in a window zoomed to the defect. Off shows it the whole frame, as the papers do."
    )
    placement: Placement = group(Placement())
    augmentation: Augmentation = group(Augmentation())
    strength: Strength = group(Strength())
    check: bool = setting(
        True,
        "Fit each label to what changed, and try again unless that is like the real defect. "
        "Off labels with the target mask.",
    )

    @property
    def check_kind(self) -> CheckKind:
        return CheckKind.REFERENCE if self.check else CheckKind.NONE

    @field_validator("object")
    @classmethod
    def _fill_blank_object(cls, text: str) -> str:
        return text.strip() or DEFAULT_OBJECT


@dataclass(frozen=True)
class Job:
    """With `photos_in_turn`, sample 0 is drawn on the first good photo, and so on. Otherwise the order is shuffled."""

    inputs: DefectSet
    method: Method[Any]
    settings: JobSettings = field(default_factory=JobSettings)
    photos_in_turn: bool = False

    @cached_property
    def references(self) -> DefectSet:
        """The inputs, with each separate defect of a mask as a real defect of its own. Plans count these."""
        return separated(self.inputs)

    def planner(self, usable: Mapping[int, str] | None = None) -> Planner:
        """The planner of this job's samples. `usable` maps the good photos to draw on to their splits."""
        settings = self.settings
        return Planner(
            self.references,
            settings.placement,
            settings.augmentation,
            seed=settings.seed,
            boxed=self.method.mask is MaskKind.BOX,
            usable=usable,
            in_turn=self.photos_in_turn,
        )

    def setup(self, checkpoint: "Checkpoint | None", progress: Progress | None = None) -> Setup:
        """What the method is told about this job."""
        return Setup(self.references, self.settings.object, self.settings.focus, checkpoint, progress or Progress())

    def record(self) -> dict[str, Any]:
        """The job as a manifest stores it, with the method's settings at the top level."""
        return {
            "algorithm": algorithm_versions(self.method),
            **self.settings.record(),
            "method": self.method.name,
            **self.method.config.record(),
        }

    @classmethod
    def from_record(cls, inputs: DefectSet, record: Mapping[str, Any]) -> "Job":
        method = method_named(record["method"]).from_record(record)
        return cls(inputs, method, JobSettings.from_record(record))


def algorithm_versions(method: type[Method[Any]] | Method[Any]) -> dict[str, int]:
    """The versions of the code that draws a method's samples. Samples repeat only while both stay the same."""
    return {"pipeline": ALGORITHM, "method": method.algorithm}
