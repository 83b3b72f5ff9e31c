"""A job: everything, apart from the model, that decides which samples are made."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from functools import cached_property
from typing import TYPE_CHECKING, Any

from pydantic import field_validator
from torch import Tensor

from .. import outlining
from ..compositing.strength import Strength
from ..compositing.verdict import CheckKind
from ..data.augment import Augmentation
from ..data.photos import Box, Photo
from ..data.sets import DefectSet
from ..methods import method_named
from ..methods.interface import MaskKind, Method, ModelKind, Setup
from ..methods.words import object_in, object_words
from ..placement.config import Placement
from ..placement.groups import Framing
from ..placement.planner import Planner
from ..placement.references import FindOutline, separated
from ..progress import Progress
from ..settings import MAX_SEED, Settings, group, setting

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

ALGORITHM = 3
"""The version of placing, blending and checking. Raise it whenever a sample changes by more than rounding."""

DEFAULT_OBJECT = "part"


class JobSettings(Settings):
    """The settings that every method shares."""

    object: str = setting(
        DEFAULT_OBJECT,
        f"A word or two for the part, which goes into prompts. Left at {DEFAULT_OBJECT}, it is the product that the "
        "dataset's folder is named after, if any, such as bottle.",
    )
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
    outline: outlining.Outliner = setting(
        "auto",
        "How the defect is found inside a box. sam downloads SAM 2.1 tiny (156 MB) once, and threshold needs no model. "
        "auto is sam if that can be had.",
    )
    balance: bool = setting(
        False,
        "Bring every type up to one number of labels, real ones included: to count if that is given, "
        "and otherwise to the commonest type's.",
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
    """With `photos_in_turn`, sample 0 is drawn on the first good photo, and so on. Otherwise the order is shuffled.

    `find_outline` replaces the way of outlining boxes that the settings name.
    `folder_object` is the product that the inputs' folder was named after, where they no longer say so themselves.
    """

    inputs: DefectSet
    method: Method[Any]
    settings: JobSettings = field(default_factory=JobSettings)
    photos_in_turn: bool = False
    find_outline: FindOutline | None = None
    folder_object: str | None = field(default=None, compare=False)

    @property
    def object_word(self) -> str:
        """What prompts call the part."""
        if self.settings.object != DEFAULT_OBJECT:
            return object_words(self.settings.object)
        root = self.inputs.own.root if self.inputs.own else None
        named = object_in(root.resolve().name, self.inputs.defects) if root else None
        return self.folder_object or named or DEFAULT_OBJECT

    @cached_property
    def outliner(self) -> outlining.Outliner:
        """What outlines the boxes. Nothing is downloaded for a set that has none."""
        has_boxes = any(real.boxes for found in self.inputs.defects.values() for real in found)
        return outlining.chosen(self.settings.outline) if has_boxes else self.settings.outline

    def outline(self, photo: Photo, box: Box, others: Sequence[Box]) -> Tensor:
        if self.find_outline:
            return self.find_outline(photo, box, others)
        return outlining.outline(photo, box, self.outliner, others)

    @cached_property
    def references(self) -> DefectSet:
        """The inputs, with each separate defect of a mask as a real defect of its own. Plans count these."""
        return separated(self.inputs, self.outline)

    @property
    def shares_windows(self) -> bool:
        """Whether samples are placed in groups. An augmented photo is one sample's own, so it has nothing to share."""
        placement = self.settings.placement
        can_share = placement.per_window > 1 and not placement.uses_masks
        return self.method.gains_from_shared_windows and can_share and self.settings.augmentation == Augmentation()

    def planner(self, usable: Mapping[int, str] | None = None, framing: Framing | None = None) -> Planner:
        """The planner of this job's samples. `usable` maps the good photos to draw on to their splits.

        Without the generator's `framing`, it places every sample freely. The first 20 of a type are placed so anyway.
        """
        settings = self.settings
        return Planner(
            self.references,
            settings.placement,
            settings.augmentation,
            seed=settings.seed,
            boxed=self.method.mask is MaskKind.BOX,
            usable=usable,
            in_turn=self.photos_in_turn,
            balancing=settings.balance,
            framing=framing,
        )

    def setup(self, checkpoint: "Checkpoint | None", progress: Progress | None = None) -> Setup:
        """What the method is told about this job."""
        progress = progress or Progress()
        return Setup(self.references, self.object_word, self.settings.focus, checkpoint, progress, self.shares_windows)

    def record(self) -> dict[str, Any]:
        """The job as a manifest stores it, with the method's settings at the top level."""
        return {
            "algorithm": algorithm_versions(self.method),
            **self.settings.record(),
            "outline": self.outliner,
            **({"outline_version": outlining.ALGORITHM} if self.outliner != "auto" else {}),
            **({} if self.method.model is ModelKind.NONE else {"object_word": self.object_word}),
            "method": self.method.name,
            **self.method.config.record(),
        }

    @classmethod
    def from_record(cls, inputs: DefectSet, record: Mapping[str, Any]) -> "Job":
        method = method_named(record["method"]).from_record(record)
        return cls(inputs, method, JobSettings.from_record(record), folder_object=record.get("object_word"))


def algorithm_versions(method: type[Method[Any]] | Method[Any]) -> dict[str, int]:
    """The versions of the code that draws a method's samples. Samples repeat only while both stay the same."""
    return {"pipeline": ALGORITHM, "method": method.algorithm}
