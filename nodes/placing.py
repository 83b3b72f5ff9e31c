"""Place Defects and Augment Photos. Each adds its settings to a set, and shows what they do."""

from dataclasses import replace
from itertools import chain

import numpy as np
import torch
from comfy_api.latest import io, ui
from torch import Tensor

from ..core.data import memory
from ..core.data.augment import MAX_ROTATION, MAX_SHIFT, Augmentation
from ..core.data.sheet import placements
from ..core.pipeline.job import MAX_PER_IMAGE, MAX_SIZE_VARIETY, PLACES, SHAPES, Placement, Recipe
from ..core.placement.planner import Planner
from . import sockets

_SHOWN = 8


class PlaceDefects(io.ComfyNode):
    """By default a defect lands on the part, and on [the kind of place](placing.md) where the real one lay. The part is
    found only on a plain backdrop: on a cluttered one, connect `allowed`.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        default = Placement()
        return io.Schema(
            node_id="FlawsmithPlaceDefects",
            display_name="Place Defects",
            category="Flawsmith/Preparing",
            description="Chooses the new defects' shapes and places, and previews them without a model.",
            inputs=[
                sockets.set_input(),
                io.Combo.Input(
                    "shape",
                    options=list(SHAPES),
                    default=default.shape,
                    tooltip="reference: the real defect's own, turned, scaled and bent. masks: yours, where you drew "
                    "them. moved_masks: yours, placed like any other shape.",
                ),
                io.Combo.Input(
                    "where",
                    options=list(PLACES),
                    default=default.where,
                    tooltip="same_place: the kind of place that the real defect had, such as the rim.",
                ),
                io.Int.Input("per_image", default=1, min=1, max=MAX_PER_IMAGE, tooltip="Defects on each photo."),
                io.Float.Input(
                    "size_variety",
                    default=default.size_variety,
                    min=1.0,
                    max=MAX_SIZE_VARIETY,
                    step=0.05,
                    tooltip="The most by which a shape is made larger or smaller.",
                ),
                sockets.seed_input("For the example and the preview only: Generate Dataset has its own seed."),
                io.Mask.Input(
                    "allowed",
                    optional=True,
                    tooltip="Where defects may go, on every good photo or on each. It overrides where.",
                ),
                io.Mask.Input("masks", optional=True, tooltip="Your own, for the shapes masks and moved_masks."),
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
        defect_set: Recipe,
        shape: str,
        where: str,
        per_image: int,
        size_variety: float,
        seed: int,
        allowed: Tensor | None = None,
        masks: Tensor | None = None,
    ) -> io.NodeOutput:
        shapes = [] if masks is None else memory.mask_files(sockets.masks_for(masks, "masks"), "mask")
        good = sockets.within(defect_set.inputs.good, allowed)
        recipe = replace(
            defect_set.changed(good=good, shapes=shapes), placement=Placement(shape, where, per_image, size_variety)
        )
        plans = Planner(recipe.inputs, recipe.job(seed=seed)).examples(_SHOWN)
        first = next(plans)
        photo, mask = recipe.inputs.defects[first.key.defect][first.targets[0].reference].read()
        example = sockets.image(first.photo), first.mask()[None].float(), sockets.image(photo), mask[None].float()
        preview = placements((plan.photo, plan.mask()) for plan in chain([first], plans))
        return io.NodeOutput(recipe, *example, ui=ui.PreviewImage(sockets.image(preview)))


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
                io.Boolean.Input("flip_horizontal", default=False, tooltip="Mirror half of the photos left to right."),
                io.Boolean.Input("flip_vertical", default=False, tooltip="Mirror half of them top to bottom."),
                io.Float.Input(
                    "shift",
                    default=0.0,
                    min=0.0,
                    max=MAX_SHIFT,
                    step=0.01,
                    tooltip="The most, as a share of each side.",
                ),
                io.Float.Input(
                    "rotate",
                    default=0.0,
                    min=0.0,
                    max=MAX_ROTATION,
                    step=1.0,
                    tooltip="The most, in degrees either way.",
                ),
                sockets.seed_input("For the example only: Generate Dataset has its own seed."),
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
    def execute(
        cls, *, defect_set: Recipe, flip_horizontal: bool, flip_vertical: bool, shift: float, rotate: float, seed: int
    ) -> io.NodeOutput:
        augmentation = Augmentation(flip_horizontal, flip_vertical, shift, rotate)
        move, good = augmentation.draw(np.random.default_rng(seed)), defect_set.inputs.good[0]
        photo = good.read()
        allowed = good.allowed_on(photo)
        region = move.mask(torch.ones(photo.size, dtype=torch.bool) if allowed is None else allowed)
        recipe = replace(defect_set, augmentation=augmentation)
        return io.NodeOutput(recipe, sockets.image(move.photo(photo)), region[None].float())
