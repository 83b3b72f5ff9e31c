"""Sockets and widgets that several nodes share, and the checks on what arrives through them."""

from comfy_api.latest import io
from torch import Tensor

from ..dataset import masks
from ..errors import InputError
from ..methods.settings import DEFAULT, DRIFT, MAX_AGO_STEPS, MAX_TOKEN_STEPS
from ..synthesis.job import MAX_SEED

GuidanceSocket = io.Custom("FLAWSMITH_GUIDANCE")
TrajectorySocket = io.Custom("FLAWSMITH_TRAJECTORY")
WindowSocket = io.Custom("FLAWSMITH_WINDOW")


def model_input() -> io.Input:
    return io.Model.Input("model", tooltip="An SD 1.5 model, or the sandbox model. O2MAG cannot use an inpainting one.")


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
        binary = masks.binarise(levels, name) if levels.any() else levels.bool()
        found.append(binary if photo is None else masks.fit(binary, photo.shape[:2], name))
    return found


def one_mask(mask: Tensor, name: str, photo: Tensor | None = None, *, may_be_empty: bool = False) -> Tensor:
    if (count := mask.shape[:-2].numel()) != 1:
        raise InputError(f"{name} takes one mask but got {count}. Connect a single mask.")
    return masks_for(mask, name, photo, may_be_empty=may_be_empty)[0]
