"""Place Defects and Augment Photos. Each adds its settings to a set, and shows what they do."""

from typing import Any

import numpy as np
import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.data import memory
from ..core.data.augment import Augmentation
from ..core.data.labels import masks_of
from ..core.data.masks import union
from ..core.data.photos import Photo
from ..core.data.sets import GoodPhoto
from ..core.data.sheet import placements
from ..core.placement.config import Placement
from ..core.placement.planner import Planner
from ..core.placement.references import separated
from ..core.settings import Option
from . import origins, results, sockets, widgets
from .sockets import ConfiguredSet

_SHOWN = 8


def _moved_copy(good: GoodPhoto, moved: Photo) -> Tensor:
    """An IMAGE of a good photo after its move, which Save Dataset will keep on the side of the photo itself."""
    return origins.marked(sockets.image(moved), origins.of_good(sockets.image(good.read())))


def _added(earlier: Option, value: float) -> float:
    """One setting of two augmentations in a row, as far as its range goes."""
    if earlier.maximum is None:
        return earlier.default or value
    return min(earlier.default + value, earlier.maximum)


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
                *widgets.optional_widgets(Placement(), "max_turn", "min_per_image", "mix_types", "per_window"),
            ],
            outputs=[
                sockets.set_output(),
                io.Image.Output(display_name="good_photo", tooltip="An example, for the single stages."),
                io.Mask.Output(display_name="target_mask", tooltip="Where its defects go."),
                io.Image.Output(display_name="defect_photo", tooltip="The real defect that fits that mask best."),
                io.Mask.Output(display_name="defect_mask", tooltip="Its mask."),
                io.Mask.Output(
                    display_name="own_defects",
                    tooltip="The real defects on the example's photo, in a set with no good photos. Otherwise empty.",
                ),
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
        plans = list(planner.examples(max(_SHOWN, len(references.defects))))
        example = plans[seed % len(plans)]
        defect_photo, defect_mask = references.defects[example.key.defect][example.targets[0].reference].read()
        preview = placements((plan.photo, plan.mask()) for plan in plans[:_SHOWN])
        text = f"The example is {example.key.defect} on {references.good[example.good].name}."
        if example.carried:
            text += " That photo has real defects too: add own_defects to any label that you make for it."
        if lost := defect_set.settings.placement.differences(Placement()):
            text += f" This node replaces the settings of the Place Defects before it: {lost}."
        return io.NodeOutput(
            placed,
            _moved_copy(references.good[example.good], example.photo),
            sockets.mask(example.mask()),
            sockets.image(defect_photo),
            sockets.mask(defect_mask),
            sockets.mask(union([torch.zeros_like(example.mask()), *masks_of(example.carried).values()])),
            ui=results.shown(text, picture=sockets.image(preview)),
        )


class AugmentPhotos(io.ComfyNode):
    """Switch on only [moves](placing.md#augmenting) that real photos from your line could show. In a chain of
    these nodes, every flip that is on stays on, and the shifts and the turns add up.
    """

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
                io.Image.Output(display_name="good_photo", tooltip="An example: one good photo, moved."),
                io.Mask.Output(
                    display_name="allowed", tooltip="Its allowed region or, with none, its frame, moved too."
                ),
            ],
        )

    @classmethod
    def execute(cls, *, defect_set: ConfiguredSet, seed: int, **augmentation: Any) -> io.NodeOutput:
        earlier = defect_set.settings.augmentation.options()
        both = {name: _added(earlier[name], value) for name, value in augmentation.items()}
        augmented = defect_set.with_settings(**both)
        move = augmented.settings.augmentation.draw(np.random.default_rng(seed))
        good = defect_set.inputs.good[seed % len(defect_set.inputs.good)]
        photo = good.read()
        allowed = good.allowed_on(photo)
        if allowed is None:
            allowed = torch.ones(photo.size, dtype=torch.bool)
        return io.NodeOutput(augmented, _moved_copy(good, move.photo(photo)), sockets.mask(move.mask(allowed)))
