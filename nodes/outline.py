"""Outline Boxes."""

from typing import get_args

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core import outlining
from ..core.comfy import memory
from ..core.comfy.progress import in_editor
from ..core.data.photos import Photo
from ..core.outlining import Outliner, painted
from . import sockets


class OutlineBoxes(io.ComfyNode):
    """Each separate patch of `boxes` stands for the box round it, so a rough scribble will do. Boxes that touch count
    as one: to keep them apart, give one photo a batch of masks, and get an outline for each.

    [Boxes](boxes.md) explains the two outliners, and how close they come. Look at the result before you use it.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithOutlineBoxes",
            display_name="Outline Boxes",
            category="Flawsmith/Preparing",
            description="Finds the defect inside each box, for the nodes that need its mask.",
            inputs=[
                io.Image.Input("photo", tooltip="One or more photos with defects."),
                io.Mask.Input("boxes", tooltip="A filled box over each defect. One mask for all photos, or one each."),
                io.Combo.Input(
                    "outliner",
                    options=list(get_args(Outliner)),
                    default="auto",
                    tooltip="sam is closer, and downloads SAM 2.1 (156 MB) once. threshold needs no model. "
                    "auto is sam if that can be had.",
                ),
            ],
            outputs=[io.Mask.Output(display_name="mask", tooltip="The defects' outlines, filled.")],
        )

    @classmethod
    def execute(cls, photo: Tensor, boxes: Tensor, outliner: Outliner) -> io.NodeOutput:
        one_photo = len(photo) == 1
        if one_photo:
            photo = photo.expand(boxes.shape[:-2].numel(), -1, -1, -1)
        by_mask = painted.boxes_in(sockets.mask_each(boxes, "boxes", photo, may_be_empty=bool(boxes.any())))
        how = outlining.chosen(outliner)
        device = memory.free_device() if how == "sam" else None
        every_box = [box for found in by_mask for box in found]
        progress = in_editor(total=len(every_box))
        masks = torch.zeros(photo.shape[:3], dtype=torch.bool)
        for pixels, found, mask in zip(photo, by_mask, masks, strict=True):
            picture = Photo.exact(pixels.float().cpu())
            for box in found:
                mask[box] |= outlining.outline(picture, box, how, every_box if one_photo else found, device)
                progress.step()
        return io.NodeOutput(masks.float())
