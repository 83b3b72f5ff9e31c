"""Sockets and widgets that several nodes share, and the checks on what arrives through them."""

from collections.abc import Sequence
from dataclasses import replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..core.data import masks, memory
from ..core.data.formats import DEFAULT_FORMAT, FORMATS
from ..core.data.photos import Photo, rgb
from ..core.data.sets import GoodPhoto
from ..core.data.split import DEFAULT_VALIDATION, MAX_VALIDATION
from ..core.errors import InputError
from ..core.methods.settings import DEFAULT, DRIFT, MAX_AGO_STEPS, MAX_STEPS, MAX_TOKEN_STEPS, PRESETS
from ..core.pipeline.job import AUTO, DEFAULT_OBJECT, MAX_SEED, METHODS

SetSocket = io.Custom("FLAWSMITH_DEFECT_SET")
GuidanceSocket = io.Custom("FLAWSMITH_GUIDANCE")
TrajectorySocket = io.Custom("FLAWSMITH_TRAJECTORY")
WindowSocket = io.Custom("FLAWSMITH_WINDOW")


def model_input() -> io.Input:
    return io.Model.Input("model", tooltip="SD 1.5, SDXL or the sandbox model. O2MAG cannot use an inpainting one.")


def clip_input() -> io.Input:
    return io.Clip.Input("clip", tooltip="The model's text encoder.")


def vae_input() -> io.Input:
    return io.Vae.Input("vae", tooltip="The model's VAE.")


def target_mask_input() -> io.Input:
    return io.Mask.Input(
        "target_mask", tooltip="Where the new defect goes, on the image that the good photo's latent shows."
    )


def guidance_input() -> io.Input:
    return GuidanceSocket.Input("guidance", optional=True, tooltip="From AAR or APO, or a chain of them.")


def token_steps_input(name: str, *, least: int = 0, optional: bool = False) -> io.Input:
    tooltip = "DriftRemover's optimiser steps for each token." + ("" if least else " 0 uses the words as they are.")
    return io.Int.Input(
        name, default=DRIFT.tokens.steps, min=least, max=MAX_TOKEN_STEPS, optional=optional, tooltip=tooltip
    )


def ago_steps_input(name: str) -> io.Input:
    tooltip = "O2MAG's optimiser steps, which fit the prompt to the defect photo. 0 leaves the prompt as it is."
    return io.Int.Input(name, default=DEFAULT.ago_steps, min=0, max=MAX_AGO_STEPS, tooltip=tooltip)


def seed_input(tooltip: str) -> io.Input:
    return io.Int.Input("seed", default=0, min=0, max=MAX_SEED, control_after_generate=True, tooltip=tooltip)


def focus_input() -> io.Input:
    tooltip = "Work in a window zoomed to the defect. Off shows the model the whole frame, as the paper does."
    return io.Boolean.Input("focus", default=True, tooltip=tooltip)


def fraction_input(name: str, default: float, tooltip: str) -> io.Input:
    tooltip += " A fraction of the noise schedule: 0 is pure noise, 1 the clean image."
    return io.Float.Input(name, default=default, min=0.0, max=1.0, step=0.01, tooltip=tooltip)


def set_input() -> io.Input:
    return SetSocket.Input("defect_set", tooltip="From Load Defect Set or Make Defect Set, or a node after them.")


def set_output() -> io.Output:
    return SetSocket.Output(display_name="defect_set", tooltip="For Place Defects, Augment Photos or Generate Dataset.")


def method_input(*, optional: bool = False) -> io.Input:
    tooltip = "o2mag fills the target mask. driftremover lets the model choose a shape in a box."
    return io.Combo.Input("method", options=list(METHODS), default=METHODS[0], optional=optional, tooltip=tooltip)


def preset_input(default: str, *, optional: bool = False) -> io.Input:
    tooltip = (
        "For o2mag. auto: paper, or blended for the sandbox model. paper: as its authors run it. seeded: start "
        "part-way down, from the real defect warped into the mask. fast: seeded, in a few steps and with no AGO. "
        "blended: fast, keeping more of the real defect."
    )
    return io.Combo.Input("preset", options=[AUTO, *PRESETS], default=default, optional=optional, tooltip=tooltip)


def steps_input() -> io.Input:
    tooltip = (
        f"Sampling steps. 0 means the preset's: {DEFAULT.steps} for o2mag's paper, {DRIFT.steps} for driftremover."
    )
    return io.Int.Input("steps", default=0, min=0, max=MAX_STEPS, tooltip=tooltip)


def check_input(*, optional: bool = False) -> io.Input:
    tooltip = "Fit each label to what changed, and try again where no defect shows. Off labels with the target mask."
    return io.Boolean.Input("check_labels", default=True, optional=optional, tooltip=tooltip)


def object_input() -> io.Input:
    return io.String.Input("object", default=DEFAULT_OBJECT, tooltip="A word or two for the part.")


def folder_input() -> io.Input:
    return io.String.Input(
        "folder", default="flawsmith/dataset", tooltip="The dataset's, within ComfyUI's output folder."
    )


def export_inputs() -> list[io.Input]:
    return [
        folder_input(),
        io.Combo.Input(
            "format",
            options=list(FORMATS),
            default=DEFAULT_FORMAT,
            tooltip="plain: images and masks. mvtec: for anomalib. coco and yolo: instance segmentation.",
        ),
        io.Float.Input(
            "validation",
            default=DEFAULT_VALIDATION,
            min=0.0,
            max=MAX_VALIDATION,
            step=0.05,
            tooltip="The share of the good photos that is kept out of training, with the samples drawn on them.",
        ),
        object_input(),
    ]


def image(photo: Photo) -> Tensor:
    """An IMAGE of one photo."""
    return rgb(photo.pixels())[None].contiguous()


def one_latent(latent: dict[str, Any]) -> Tensor:
    if len(samples := latent["samples"]) != 1:
        raise InputError(f"This node takes one image's latent but got {len(samples)}. Pick one with Latent From Batch.")
    return samples


def one_image(images: Tensor, name: str) -> Tensor:
    if len(images) != 1:
        raise InputError(f"{name} takes one image but got {len(images)}. Pick one with Image From Batch.")
    return images[0].float().cpu()


def masks_for(mask: Tensor, name: str, photo: Tensor | None = None, *, may_be_empty: bool = False) -> list[Tensor]:
    """A MASK as boolean (H, W) tensors, the size of `photo` if one is given."""
    found = []
    for levels in mask.reshape(-1, *mask.shape[-2:]).float().cpu():
        if not (levels.any() or may_be_empty):
            raise InputError(
                f"{name} is empty. Paint a mask in the mask editor, or read a black-and-white file with "
                "Load Image (as Mask) on its red channel: Load Image's own mask is only the file's transparency."
            )
        if levels.any():
            binary = masks.binarise(levels, name)
            found.append(binary if photo is None else masks.fit(binary, photo.shape[:2], name))
        else:
            found.append(levels.new_zeros(levels.shape if photo is None else photo.shape[:2]).bool())
    return found


def one_mask(mask: Tensor, name: str, photo: Tensor | None = None, *, may_be_empty: bool = False) -> Tensor:
    if (count := mask.shape[:-2].numel()) != 1:
        raise InputError(f"{name} takes one mask but got {count}. Connect a single mask.")
    return masks_for(mask, name, photo, may_be_empty=may_be_empty)[0]


def mask_each(
    mask: Tensor, name: str, images: Tensor, *, may_be_empty: bool = False, shared: bool = True
) -> list[Tensor]:
    """A mask for each image. If they may be `shared`, one will do for all."""
    found = masks_for(mask, name, images[0], may_be_empty=may_be_empty)
    if len(found) != len(images) and not (shared and len(found) == 1):
        raise InputError(f"There are {len(images)} photos and {len(found)} masks in {name}. Give each photo its own.")
    return found * (len(images) // len(found))


def within(good: Sequence[GoodPhoto], allowed: Tensor | None) -> Sequence[GoodPhoto]:
    """Good photos with one allowed region for all, or one each."""
    if allowed is None:
        return good
    regions = memory.mask_files(masks_for(allowed, "allowed"), "mask")
    if len(regions) not in (1, len(good)):
        raise InputError(
            f"There are {len(good)} good photos and {len(regions)} allowed regions. Give one, or one each."
        )
    return [replace(photo, allowed=regions[number % len(regions)]) for number, photo in enumerate(good)]
