"""Mask to Box, Focus on Defect and Paste Back."""

from collections.abc import Sequence
from typing import Any

import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.model import Model, Vae, cell_side, window_side
from ..core.comfy.sampling import through_vae
from ..core.compositing.check import Labelled, refine_mask
from ..core.compositing.cut_paste import SourcePatch
from ..core.compositing.cutout import Cutout, ModelOutput, target_window
from ..core.compositing.focus import Window, resize, window_for, zoom_for
from ..core.data.masks import bounding_box, box_of, union
from ..core.data.painting import require_no_backdrop
from ..core.data.photos import Photo, rgb
from ..core.errors import InputError
from ..core.placement.spots import spots
from . import graph_checks, origins, sockets, widgets
from .sockets import Focus


class MaskToBox(io.ComfyNode):
    """Put it before Focus on Defect, for the real defect and the target alike."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithMaskToBox",
            display_name="Mask to Box",
            category="Flawsmith/Preparing",
            description="The box round each spot of a mask: a scribble becomes a coarse mask for DriftRemover.",
            inputs=[io.Mask.Input("mask", tooltip="Any shape.")],
            outputs=[io.Mask.Output(display_name="box", tooltip="The smallest upright box round each separate spot.")],
        )

    @classmethod
    def execute(cls, mask: Tensor) -> io.NodeOutput:
        found = [require_no_backdrop(one, "mask") for one in sockets.masks_for(mask, "mask")]
        return io.NodeOutput(torch.stack([union(map(bounding_box, spots(one, "mask"))) for one in found]).float())


class FocusOnDefect(io.ComfyNode):
    """The zoom makes the defect fill 8% of a square window. It is lowered until the defect fits at any turn, and never
    goes past 4 window pixels for each photo pixel. With `focus` off, the whole frame is scaled to the model's area
    and keeps its shape.

    Windows snap to a grid of a quarter of their side, so nearby masks share one. A window with a `match` zooms
    out if its mask is too wide for the real defect's zoom.

    With a `match`, each separate spot of the mask gets a window of its own. The nodes after this one then run once for
    each spot, and Paste Back puts them all into one photo.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithFocusOnDefect",
            display_name="Focus on Defect",
            category="Flawsmith/Preparing",
            description="Cuts a model-sized window round a mask, zoomed so that the defect covers enough latent cells.",
            inputs=[
                sockets.model_input(),
                sockets.vae_input(),
                io.Image.Input("photo", tooltip="A full-size photo."),
                io.Mask.Input("mask", tooltip="The defect on that photo, or where one is to go."),
                widgets.focus(),
                io.Float.Input(
                    "zoom",
                    default=0.0,
                    min=0.0,
                    max=16.0,
                    step=0.05,
                    tooltip="Window pixels per photo pixel. 0 chooses it.",
                ),
                sockets.WindowSocket.Input(
                    "match",
                    optional=True,
                    tooltip="For the good photo, connect the defect photo's window: its focus and zoom are then used.",
                ),
            ],
            outputs=[
                io.Image.Output(display_name="image", is_output_list=True, tooltip="The window, for VAE Encode."),
                io.Mask.Output(display_name="mask", is_output_list=True, tooltip="The mask in the window."),
                sockets.WindowSocket.Output(
                    display_name="window", is_output_list=True, tooltip="Where the window lies, for Paste Back."
                ),
            ],
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        vae: Vae,
        photo: Tensor,
        mask: Tensor,
        focus: bool,
        zoom: float,
        match: Focus | None = None,
    ) -> io.NodeOutput:
        pixels = sockets.one_image(photo, "photo")
        mask = require_no_backdrop(sockets.one_mask(mask, "mask", pixels), "mask")
        if match is None:
            parts = [mask]
            windows = [
                window_for(mask, zoom_for(mask, window_side(model, vae), cell_side(vae), focus=focus, factor=zoom))
            ]
        else:
            parts = spots(mask, "mask")
            graph_checks.require_no_sweep_beside(cls, len(parts))
            windows = [target_window(box_of(part), (mask.shape[0], mask.shape[1]), match.window.zoom) for part in parts]
        reference_contrast = match.contrast if match else 0.0
        focused = [
            Focus(window, SourcePatch(Photo.exact(pixels), part).contrast, reference_contrast, part, part is parts[0])
            for window, part in zip(windows, parts, strict=True)
        ]
        crops = [one.window.crop(pixels)[None] for one in focused]
        return io.NodeOutput(crops, [sockets.mask(one.window.crop_mask(one.spot)) for one in focused], focused)


class PasteBack(io.ComfyNode):
    """It adds to the photo the difference between the generated window and the same window after the VAE alone, less
    any colour shift round the mask. So the VAE's error never reaches the photo, and fine texture stays under a faint
    defect. The change fades in from the mask's edge over at most 6 px, and the label is [what visibly
    changed](checking.md#refining-the-label).

    A line finer than the model can draw comes out as a wide, pale band. If the window has a `match`, that band's
    change is gathered back into the mask, up to the real defect's contrast.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithPasteBack",
            display_name="Paste Back",
            category="Flawsmith/Preparing",
            description="Puts a generated window into the full-size photo, and labels the pixels that changed.",
            inputs=[
                io.Image.Input("photo", tooltip="The full-size photo that Focus on Defect was given."),
                io.Mask.Input("mask", tooltip="The full-size mask that Focus on Defect was given."),
                sockets.WindowSocket.Input("window", tooltip="From that Focus on Defect."),
                io.Image.Input("generated", tooltip="The generated window, from VAE Decode."),
                io.Vae.Input(
                    "vae", optional=True, tooltip="Connect it, so that the VAE's own error is not taken for a defect."
                ),
                io.Mask.Input(
                    "label",
                    optional=True,
                    tooltip="A label in the window, as from Attention to Mask. Only it is pasted.",
                ),
                io.Image.Input(
                    "pasted", optional=True, tooltip="For a Seeded Start: the image from Cut and Paste Defect."
                ),
            ],
            outputs=[
                io.Image.Output(display_name="image", is_output_list=True, tooltip="The photo with the defect."),
                io.Mask.Output(
                    display_name="label",
                    tooltip="What changed within the mask. Empty if no defect appeared.",
                    is_output_list=True,
                ),
            ],
            is_input_list=True,
        )

    @classmethod
    def execute(cls, **inputs: Sequence[Any]) -> io.NodeOutput:
        images: list[Tensor] = []
        labels: list[Tensor] = []
        for run in range(max(map(len, inputs.values()))):
            # ComfyUI pairs lists off in this way for a node that takes one item at a time.
            one = {name: values[min(run, len(values) - 1)] for name, values in inputs.items()}
            pixels, label = _pasted_back(**one)
            if not one["window"].is_first:
                pixels = torch.where(label[..., None], pixels, images.pop()[0])
                label = label | labels.pop()
            images.append(origins.marked(pixels[None], origins.of_good(one["photo"])))
            labels.append(label)
        return io.NodeOutput(images, [sockets.mask(label) for label in labels])


def _pasted_back(
    *,
    photo: Tensor,
    mask: Tensor,
    window: Focus,
    generated: Tensor,
    vae: Vae | None = None,
    label: Tensor | None = None,
    pasted: Tensor | None = None,
) -> Labelled:
    """The photo with one generated window in it."""
    good = _photo_of(window.window, photo, "photo")
    target = sockets.one_mask(mask, "mask", good) & window.spot
    if not target.any():
        raise InputError("mask lies elsewhere than the window's. Connect the mask that Focus on Defect was given.")
    cutout = Cutout(
        window.window,
        good,
        target,
        contrast=window.reference_contrast,
        pasted=None if pasted is None else _photo_of(window.window, pasted, "pasted"),
    )
    untouched = cutout.window.crop(cutout.start)
    if vae is not None:
        untouched = through_vae(vae, untouched)
    drawn = rgb(sockets.one_image(generated, "generated"))
    if label is not None:
        label = sockets.one_mask(label, "label", drawn, may_be_empty=True)
    output = ModelOutput(resize(drawn, cutout.window.zoom.size), untouched, label)
    return refine_mask(good, *cutout.blend(output))


def _photo_of(window: Window, images: Tensor, name: str) -> Tensor:
    """One image, which must have the size of the photo that the window was cut from."""
    pixels = sockets.one_image(images, name)
    if pixels.shape[:2] != window.photo_size:
        raise InputError(
            f"{name} is {pixels.shape[1]} x {pixels.shape[0]}, but the window was cut from a photo of "
            f"{window.photo_size[1]} x {window.photo_size[0]}. Connect the photo that Focus on Defect was given."
        )
    return pixels
