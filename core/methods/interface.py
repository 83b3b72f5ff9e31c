"""All that the pipeline knows about a method.

A `Method` is a description and some settings, so it can be made and recorded without a model or ComfyUI.
Starting it gives a `Generator`, which holds the model and does the drawing.
"""

from abc import ABC, abstractmethod
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from enum import Enum
from typing import TYPE_CHECKING, Any, ClassVar, NamedTuple

from torch import Tensor

from ..data.photos import Box, Photo
from ..data.sets import DefectSet
from ..errors import InputError
from ..placement.groups import Framing
from ..placement.search import TargetMask
from ..progress import Progress
from ..settings import Settings

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

PAPER = "paper"
"""The preset that every method has: its settings' own defaults."""

AUTO = "auto"
"""Stands for the preset that the model's loader asks for, or else `PAPER`."""


class ModelKind(Enum):
    """The checkpoint that a method wants."""

    NONE = "none"
    TEXT_TO_IMAGE = "text-to-image"
    INPAINTING = "inpainting"


class MaskKind(Enum):
    """The target mask that a method wants: the new defect's own outline, or a box in which to choose one."""

    OUTLINE = "outline"
    BOX = "box"


@dataclass(frozen=True)
class Setup:
    """What a generator is told about its job. `object` is a word for the part, and `focus` zooms in on the defect.

    `shared_windows` says that samples are to be placed in groups that share a window.
    """

    inputs: DefectSet
    object: str
    focus: bool
    checkpoint: "Checkpoint | None"
    progress: Progress
    shared_windows: bool = False


@dataclass(frozen=True, eq=False)
class Request:
    """One defect to draw: real defect number `reference` of the type `defect`, in a target mask on a good photo.

    `repeat` says that the job may have had this photo and mask before, so the result has to vary with the seed.
    `anchor` is the box of another target on this photo, whose window this one shares.
    """

    defect: str
    reference: int
    photo: Photo
    target: TargetMask
    seed: int
    repeat: bool
    anchor: Box | None = None


class MethodOutput(NamedTuple):
    """A drawn defect: the `pixels` of one `box` of the photo, and the `mask` in that box where the defect should be.

    `contrast` is how far the real defect differs from its surface, which tells the check how faint is too faint.
    `strength` is the share of that contrast that this defect was meant to have.
    """

    box: Box
    pixels: Tensor
    mask: Tensor
    contrast: float
    strength: float = 1.0


class Generator(ABC):
    """A method at work on one job."""

    preparing_steps = 0
    """The progress steps that `prepare` takes."""

    prepares_whole_types = False
    """Whether preparing one reference prepares all of its type."""

    drawing_steps = 1
    """The progress steps that `draw` takes for one batch."""

    mixes_regions = False
    """Whether a batch may hold requests for different regions. If not, only those that share work are batched."""

    framing: Framing | None = None
    """What the planner has to know of the windows, if samples are to share them."""

    @property
    def batch_size(self) -> int:
        """The most requests that are worth drawing at once."""
        return 1

    def model_record(self) -> dict[str, Any]:
        """The manifest keys that identify the model. A dataset is only added to, or remade, with the same values."""
        return {"model": None, "inpainting": False}

    def type_record(self, defect: str) -> dict[str, Any]:
        """Any further manifest keys for the samples of one defect type."""
        return {}

    def prepare(self, defect: str, reference: int) -> None:  # noqa: B027
        """Do the long work that all samples of one real defect share, and cache it. `draw` must not rely on this."""

    @abstractmethod
    def region(self, request: Request) -> Box:
        """The box of the photo that drawing this request will read."""

    @abstractmethod
    def draw(self, requests: Sequence[Request]) -> list[MethodOutput]:
        """Draw each request. An output depends on its own request alone, and not on the rest of the batch."""


@dataclass(frozen=True)
class Method[Config: Settings](ABC):
    """A way of drawing defects, with its settings."""

    config: Config

    name: ClassVar[str]
    """What `--method`, the nodes and manifests call it."""

    title: ClassVar[str]
    summary: ClassVar[str]
    """What it does, as the rest of a sentence that starts with its name."""

    model: ClassVar[ModelKind]
    mask: ClassVar[MaskKind]

    algorithm: ClassVar[int]
    """The version of its mathematics. Raise it with any change that alters a sample by more than rounding."""

    presets: ClassVar[Mapping[str, Settings]]
    """Named settings, of which one is `PAPER`."""

    preset_help: ClassVar[str] = ""
    """What its other presets are for."""

    @abstractmethod
    def start(self, setup: Setup) -> Generator:
        """Check the model and the words, and return a generator. The long work waits for its `prepare`."""

    @property
    def gains_from_shared_windows(self) -> bool:
        """Whether much of a sample's work depends only on the good photo's window, and is done once for a batch."""
        return False

    @classmethod
    def defaults(cls) -> Settings:
        return cls.presets[PAPER]

    @classmethod
    def preset(cls, name: str, checkpoint: "Checkpoint | None" = None) -> "Method[Any]":
        """The method with one preset's settings."""
        if name == AUTO:
            preferred = checkpoint.preferred_presets if checkpoint else ()
            name = next((one for one in preferred if one in cls.presets), PAPER)
        if name not in cls.presets:
            raise InputError(f"{cls.name} has no preset {name!r}. Choose {' or '.join([AUTO, *cls.presets])}.")
        config: Any = cls.presets[name]
        return cls(config)

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Method[Any]":
        """The method with the settings that a manifest line holds."""
        config: Any = cls.defaults().from_record(record)
        return cls(config)

    def changed(self, **values: Any) -> "Method[Config]":
        """A copy with other values for some settings. All the rest keep theirs."""
        return type(self)(self.config.changed(**values))
