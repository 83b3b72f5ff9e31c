"""Sockets and widgets that several nodes share, and the checks on what arrives through them."""

from comfy_api.latest import io
from torch import Tensor

from ..dataset import masks
from ..errors import InputError
from ..methods.settings import DEFAULT, MAX_AGO_STEPS, MAX_STEPS, MIN_STEPS
from ..synthesis.job import MAX_SEED

TrajectorySocket = io.Custom("FLAWSMITH_TRAJECTORY")
WindowSocket = io.Custom("FLAWSMITH_WINDOW")


def model_input() -> io.Input:
    return io.Model.Input("model", tooltip="A text-to-image SD 1.5 model, or the sandbox model.")


def clip_input() -> io.Input:
    return io.Clip.Input("clip", tooltip="The model's text encoder.")


def vae_input() -> io.Input:
    return io.Vae.Input("vae", tooltip="The model's VAE.")


def target_mask_input() -> io.Input:
    return io.Mask.Input(
        "target_mask", tooltip="Where the new defect goes, on the image that the good photo's latent shows."
    )


def steps_input() -> io.Input:
    return io.Int.Input(
        "steps", default=DEFAULT.steps, min=MIN_STEPS, max=MAX_STEPS, tooltip="DDIM steps, up and down alike."
    )


def ago_steps_input(name: str) -> io.Input:
    tooltip = "Optimiser steps that fit the prompt to the defect photo. 0 leaves the prompt as it is."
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


def one_mask(mask: Tensor, name: str, photo: Tensor | None = None) -> Tensor:
    """A MASK as a boolean (H, W) tensor, the size of `photo` if one is given."""
    batch = mask.reshape(-1, *mask.shape[-2:]).float().cpu()
    if len(batch) != 1:
        raise InputError(f"{name} takes one mask but got {len(batch)}. Connect a single mask.")
    if not batch.any():
        raise InputError(
            f"{name} is empty. Paint a mask in the mask editor, or read a black-and-white file with "
            "Load Image (as Mask) on its red channel: Load Image's own mask is only the file's transparency."
        )
    binary = masks.binarise(batch[0], name)
    return binary if photo is None else masks.fit(binary, photo.shape[:2], name)
