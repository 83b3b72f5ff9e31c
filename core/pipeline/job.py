"""Everything, besides photos and a model, that decides what a job makes."""

from collections.abc import Mapping
from dataclasses import asdict, dataclass, field, fields, is_dataclass, replace
from typing import Any

from ..data.augment import Augmentation
from ..data.sets import DefectSet, checked
from ..errors import InputError
from ..methods.settings import DRIFT, MIN_STEPS, PRESETS, DriftRemoverConfig, O2MAGConfig

DEFAULT_OBJECT = "part"
MAX_SEED = 2**64 - 1
MAX_PER_IMAGE, MAX_SIZE_VARIETY = 16, 3.0
METHODS = ("o2mag", "driftremover")
AUTO = "auto"
SHAPES = ("reference", "perlin", "scratch", "box", "masks", "moved_masks")
PLACES = ("same_place", "anywhere_on_part")


def settings_for(
    method: str, steps: int, ago_steps: int, token_steps: int, preset: str = "paper", own: str = "paper"
) -> O2MAGConfig | DriftRemoverConfig:
    """A preset's settings for one of `METHODS`, with these step counts. 0 `steps` are the preset's too.

    The preset `AUTO` stands for the model's `own`.
    """
    if 0 < steps < MIN_STEPS:
        raise InputError(f"Sampling takes at least {MIN_STEPS} steps. Set more, or 0 for the method's own number.")
    if method == "o2mag":
        chosen = PRESETS[own if preset == AUTO else preset]
        return replace(chosen, steps=steps or chosen.steps, ago_steps=ago_steps if chosen.ago_steps else 0)
    if preset not in ("paper", AUTO):
        raise InputError(f"The {preset} preset is one of O2MAG's. Choose o2mag, or the paper preset.")
    return DriftRemoverConfig(steps=steps or DRIFT.steps, tokens=replace(DRIFT.tokens, steps=token_steps))


def object_word(text: str) -> str:
    return text.strip() or DEFAULT_OBJECT


@dataclass(frozen=True)
class Placement:
    """`size_variety` is the most by which a shape's size is multiplied or divided."""

    shape: str = SHAPES[0]
    where: str = PLACES[0]
    per_image: int = 1
    size_variety: float = 1.7

    def require(self, masks: int) -> None:
        if self.shape.endswith("masks") and not masks:
            raise InputError(f"The shape {self.shape} needs masks of your own. Give some, or choose another shape.")
        if masks and not self.shape.endswith("masks"):
            raise InputError(f"The shape {self.shape} would ignore your masks. Choose masks or moved_masks.")
        if self.shape == "masks" and self.per_image > 1:
            raise InputError("Masks that stay where they are go one to an image. Paint several defects in one mask.")


@dataclass(frozen=True)
class Job:
    object: str = DEFAULT_OBJECT
    seed: int = 0
    focus: bool = True
    settings: O2MAGConfig | DriftRemoverConfig = PRESETS["paper"]
    placement: Placement = field(default_factory=Placement)
    augmentation: Augmentation = field(default_factory=Augmentation)
    check: bool = True

    @property
    def thing(self) -> str:
        return object_word(self.object)

    @property
    def boxed(self) -> bool:
        return isinstance(self.settings, DriftRemoverConfig) or self.placement.shape == "box"

    def prompt(self, defect: str | None = None) -> str:
        return f"a photo of a {self.thing}" + f" with a {defect}" * (defect is not None)

    def record(self) -> dict[str, Any]:
        """For a manifest, with the method's settings at the top level."""
        record = asdict(self)
        method = METHODS[isinstance(self.settings, DriftRemoverConfig)]
        settings = record.pop("settings")
        return {**record, "method": method, **settings}

    @classmethod
    def from_record(cls, record: Mapping[str, Any]) -> "Job":
        settings = _filled(PRESETS["paper"] if record["method"] == METHODS[0] else DRIFT, record)
        return replace(_filled(cls(), record), settings=settings)


@dataclass(frozen=True)
class Recipe:
    """A checked set, with what the nodes between its loader and its generator have said about it."""

    inputs: DefectSet
    placement: Placement = field(default_factory=Placement)
    augmentation: Augmentation = field(default_factory=Augmentation)

    def changed(self, **inputs: Any) -> "Recipe":
        return replace(self, inputs=checked(replace(self.inputs, **inputs)))

    def job(self, **rest: Any) -> Job:
        return Job(placement=self.placement, augmentation=self.augmentation, **rest)


def _filled(defaults: Any, record: Mapping[str, Any]) -> Any:
    """A copy of a dataclass, with whichever of its fields the record has."""
    found = {item.name: getattr(defaults, item.name) for item in fields(defaults) if item.name in record}
    return replace(
        defaults,
        **{
            name: _filled(default, record[name]) if is_dataclass(default) else type(default)(record[name])
            for name, default in found.items()
        },
    )
