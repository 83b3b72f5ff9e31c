"""The settings that decide new defects' shapes and places."""

from typing import Literal

from pydantic import model_validator

from ..errors import InputError
from ..settings import Settings, setting

_MAX_PER_IMAGE = 16
_MAX_PER_WINDOW = 32


class Placement(Settings):
    shape: Literal["reference", "perlin", "scratch", "box", "masks", "moved_masks"] = setting(
        "reference",
        "The new defects' shape. reference is the real defect's own, turned, scaled and bent. "
        "masks are yours, where you drew them, with a defect in each spot. "
        "moved_masks are yours, placed like any other shape.",
    )
    where: Literal["same_place", "anywhere_on_part"] = setting(
        "same_place",
        "Where they go. same_place is wherever the real defect's surroundings recur, such as along a rim. "
        "anywhere_on_part is any plain surface with the part's tone.",
    )
    per_image: int = setting(1, "The number of defects on each photo, or the most.", minimum=1, maximum=_MAX_PER_IMAGE)
    size_variety: float = setting(
        1.7, "The most by which a shape's size is multiplied or divided.", minimum=1.0, maximum=3.0, step=0.05
    )
    max_turn: float = setting(
        180.0,
        "The most degrees by which a shape is turned, either way. Lower it for a streak or a leak with a direction.",
        minimum=0.0,
        maximum=180.0,
        step=1.0,
    )
    min_per_image: int = setting(
        0,
        "Above 0, each photo gets a random number of defects from this to per_image.",
        minimum=0,
        maximum=_MAX_PER_IMAGE,
    )
    mix_types: bool = setting(False, "A photo's further defects may be of any type, and not only of its first one's.")
    per_window: int = setting(
        8,
        "The most samples that share one window of a good photo, under o2mag's paper and seeded presets. "
        "1 places each sample freely, at about twice the cost.",
        minimum=1,
        maximum=_MAX_PER_WINDOW,
    )

    @model_validator(mode="after")
    def _require_ordered_counts(self) -> "Placement":
        if self.min_per_image > self.per_image:
            raise ValueError("min_per_image is above per_image. Raise per_image to the most that a photo may get.")
        return self

    @property
    def stays_in_place(self) -> bool:
        """Whether the user's masks are used exactly where they were drawn."""
        return self.shape == "masks"

    @property
    def uses_masks(self) -> bool:
        """Whether the shapes are the user's own."""
        return self.shape in ("masks", "moved_masks")

    def require(self, mask_count: int) -> None:
        """Refuse a shape that does not go with this many masks of the user's own."""
        if self.uses_masks and not mask_count:
            raise InputError(f"The shape {self.shape} needs masks of your own. Give some, or choose another shape.")
        if mask_count and not self.uses_masks:
            raise InputError(f"The shape {self.shape} would ignore your masks. Choose masks or moved_masks.")
        if self.stays_in_place and self.per_image > 1:
            raise InputError("Masks that stay where they are go one to an image. Paint several defects in one mask.")
