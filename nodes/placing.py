"""Place Defects and Augment Photos. Each adds its settings to a set, and shows what they do."""

from itertools import chain
from typing import Any

import numpy as np
import torch
from comfy_api.latest import io, ui
from torch import Tensor

from ..core.data import memory
from ..core.data.augment import Augmentation
from ..core.data.sheet import placements
from ..core.placement.config import Placement
from ..core.placement.planner import Planner
from ..core.placement.references import separated
from . import sockets, widgets
from .sockets import ConfiguredSet

_SHOWN = 8


class PlaceDefects(io.ComfyNode):
    """By default a defect lands [where the real one's surroundings recur](placing.md), and a photo with no such place
    is skipped. Connect `allowed` to keep defects within a region of your own.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithPlaceDefects",
            display_name="Place Defects",
            category="Flawsmith/Preparing",
            description="Chooses the new defects' shapes and places, and previews them without a model.",
            inputs=[
                sockets.set_input(),
                *(widgets.widget(Placement(), name) for name in ("shape", "where", "per_image", "size_variety")),
                widgets.seed("For the example and the preview only: Generate Dataset has its own seed."),
                io.Mask.Input(
                    "allowed",
                    optional=True,
                    tooltip="Where defects may go, on every good photo or on each. It overrides where.",
                ),
                io.Mask.Input("masks", optional=True, tooltip="Your own, for the shapes masks and moved_masks."),
                *widgets.optional_widgets(Placement(), "max_turn", "min_per_image", "mix_types"),
            ],
            outputs=[
                sockets.set_output(),
                io.Image.Output(display_name="good_photo", tooltip="An example, for the single stages."),
                io.Mask.Output(display_name="target_mask", tooltip="Where its defects go."),
                io.Image.Output(display_name="defect_photo", tooltip="The real defect that fits that mask best."),
                io.Mask.Output(display_name="defect_mask", tooltip="Its mask."),
            ],
            is_output_node=True,
        )

    @classmethod
    def execute(
        cls,
        *,
        defect_set: ConfiguredSet,
        seed: int,
        allowed: Tensor | None = None,
        masks: Tensor | None = None,
        **placement: Any,
    ) -> io.NodeOutput:
        shapes = [] if masks is None else memory.mask_files(sockets.masks_for(masks, "masks"), "mask")
        good = sockets.within(defect_set.inputs.good, allowed)
        placed = defect_set.with_inputs(good=good, shapes=shapes).with_settings(**placement)
        references = separated(placed.inputs)
        planner = Planner(references, placed.settings.placement, placed.settings.augmentation, seed=seed)
        plans = planner.examples(_SHOWN)
        first = next(plans)
        defect_photo, defect_mask = references.defects[first.key.defect][first.targets[0].reference].read()
        preview = placements((plan.photo, plan.mask()) for plan in chain([first], plans))
        return io.NodeOutput(
            placed,
            sockets.image(first.photo),
            sockets.mask(first.mask()),
            sockets.image(defect_photo),
            sockets.mask(defect_mask),
            ui=ui.PreviewImage(sockets.image(preview)),
        )


class AugmentPhotos(io.ComfyNode):
    """Switch on only [moves](placing.md#augmenting) that real photos from your line could show."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithAugmentPhotos",
            display_name="Augment Photos",
            category="Flawsmith/Preparing",
            description="Moves each sample's good photo at random, and its allowed region and masks with it.",
            inputs=[
                sockets.set_input(),
                *widgets.all_widgets(Augmentation()),
                widgets.seed("For the example only: Generate Dataset has its own seed."),
            ],
            outputs=[
                sockets.set_output(),
                io.Image.Output(display_name="good_photo", tooltip="An example: the first good photo, moved."),
                io.Mask.Output(
                    display_name="allowed", tooltip="Its allowed region or, with none, its frame, moved too."
                ),
            ],
        )

    @classmethod
    def execute(cls, *, defect_set: ConfiguredSet, seed: int, **augmentation: Any) -> io.NodeOutput:
        augmented = defect_set.with_settings(**augmentation)
        move = augmented.settings.augmentation.draw(np.random.default_rng(seed))
        good = defect_set.inputs.good[0]
        photo = good.read()
        allowed = good.allowed_on(photo)
        if allowed is None:
            allowed = torch.ones(photo.size, dtype=torch.bool)
        return io.NodeOutput(augmented, sockets.image(move.photo(photo)), sockets.mask(move.mask(allowed)))
