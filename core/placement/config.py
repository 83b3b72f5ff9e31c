"""The settings that decide new defects' shapes and places."""

from typing import Literal

from ..errors import InputError
from ..settings import Settings, setting


class Placement(Settings):
    shape: Literal["reference", "perlin", "scratch", "box", "masks", "moved_masks"] = setting(
        "reference",
        "The new defects' shape. reference is the real defect's own, turned, scaled and bent. "
        "masks are yours, where you drew them. moved_masks are yours, placed like any other shape.",
    )
    where: Literal["same_place", "anywhere_on_part"] = setting(
        "same_place", "Where they go. same_place is the kind of place that the real defect had, such as the rim."
    )
    per_image: int = setting(1, "The number of defects on each photo.", minimum=1, maximum=16)
    size_variety: float = setting(
        1.7, "The most by which a shape's size is multiplied or divided.", minimum=1.0, maximum=3.0, step=0.05
    )

    @property
    def stays_in_place(self) -> bool:
        """Whether the user's masks are used exactly where they were drawn."""
        return self.shape == "masks"

    def require(self, mask_count: int) -> None:
        """Refuse a shape that does not go with this many masks of the user's own."""
        uses_masks = self.shape in ("masks", "moved_masks")
        if uses_masks and not mask_count:
            raise InputError(f"The shape {self.shape} needs masks of your own. Give some, or choose another shape.")
        if mask_count and not uses_masks:
            raise InputError(f"The shape {self.shape} would ignore your masks. Choose masks or moved_masks.")
        if self.stays_in_place and self.per_image > 1:
            raise InputError("Masks that stay where they are go one to an image. Paint several defects in one mask.")
