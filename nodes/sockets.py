"""The sockets that several nodes share, and the checks on what arrives through them."""

from collections.abc import Sequence
from dataclasses import dataclass, field, replace
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.model import Checkpoint, Clip, Model, Vae, require_supported
from ..core.compositing.focus import Window
from ..core.data import masks, memory
from ..core.data.checking import checked
from ..core.data.painting import require_no_backdrop
from ..core.data.photos import Photo, rgb
from ..core.data.sets import DefectSet, GoodPhoto, require_defect
from ..core.errors import InputError
from ..core.pipeline.job import JobSettings

SetSocket = io.Custom("FLAWSMITH_DEFECT_SET")
GuidanceSocket = io.Custom("FLAWSMITH_GUIDANCE")
TrajectorySocket = io.Custom("FLAWSMITH_TRAJECTORY")
WindowSocket = io.Custom("FLAWSMITH_WINDOW")


@dataclass(frozen=True)
class ConfiguredSet:
    """What a `SetSocket` carries: a checked set, and the settings that the nodes on its way have added."""

    inputs: DefectSet
    settings: JobSettings = field(default_factory=JobSettings)

    def with_inputs(self, **changes: Any) -> "ConfiguredSet":
        return replace(self, inputs=checked(replace(self.inputs, **changes)))

    def with_settings(self, **changes: Any) -> "ConfiguredSet":
        return replace(self, settings=self.settings.changed(**changes))


@dataclass(frozen=True)
class Focus:
    """What a `WindowSocket` carries.

    `contrast` is that of whatever lies under the window's own mask.
    `reference_contrast` is the real defect's, if this window was matched to a real defect's window.
    `spot` is the part of the photo's mask that this window is for, and `is_first` says that it is the first such part.
    """

    window: Window
    contrast: float
    reference_contrast: float
    spot: Tensor
    is_first: bool


def model_input(**options: bool) -> io.Input:
    tooltip = "SD 1.5, SDXL or the sandbox model. O2MAG cannot use an inpainting one."
    return io.Model.Input("model", tooltip=tooltip, **options)


def clip_input(**options: bool) -> io.Input:
    return io.Clip.Input("clip", tooltip="The model's text encoder.", **options)


def vae_input(**options: bool) -> io.Input:
    return io.Vae.Input("vae", tooltip="The model's VAE.", **options)


def checkpoint_inputs(*, lazy: bool = False) -> list[io.Input]:
    """The three sockets of a node whose method may need no model."""
    return [socket(optional=True, lazy=lazy) for socket in (model_input, clip_input, vae_input)]


def checkpoint(model: Model | None, clip: Clip | None, vae: Vae | None) -> Checkpoint | None:
    """What `checkpoint_inputs` were given, if all three are connected."""
    if model is None or clip is None or vae is None:
        return None
    require_supported(model)  # now, since a job may do long work before it first draws with the model
    return Checkpoint(model, clip, vae)


def target_mask_input() -> io.Input:
    return io.Mask.Input(
        "target_mask", tooltip="Where the new defect goes, on the image that the good photo's latent shows."
    )


def guidance_input() -> io.Input:
    return GuidanceSocket.Input("guidance", optional=True, tooltip="From AAR or APO, or a chain of them.")


def set_input() -> io.Input:
    return SetSocket.Input("defect_set", tooltip="From Load Defect Set or Make Defect Set, or a node after them.")


def set_output() -> io.Output:
    return SetSocket.Output(display_name="defect_set", tooltip="For Place Defects, Augment Photos or Generate Dataset.")


def image(photo: Photo) -> Tensor:
    """Convert one photo to an IMAGE."""
    return rgb(photo.pixels())[None].contiguous()


def mask(one: Tensor) -> Tensor:
    """Convert one boolean mask to a MASK."""
    return one[None].float()


def one_latent(latent: dict[str, Any]) -> Tensor:
    samples = latent["samples"]
    if len(samples) != 1:
        raise InputError(f"This node takes one image's latent but got {len(samples)}. Pick one with Latent From Batch.")
    return samples


def one_image(images: Tensor, name: str) -> Tensor:
    if len(images) != 1:
        raise InputError(f"{name} takes one image but got {len(images)}. Pick one with Image From Batch.")
    return images[0].float().cpu()


def masks_for(mask: Tensor, name: str, photo: Tensor | None = None, *, may_be_empty: bool = False) -> list[Tensor]:
    """Convert a MASK to boolean (H, W) tensors, which have the size of `photo` if one is given."""
    found = []
    for values in mask.reshape(-1, *mask.shape[-2:]).float().cpu():
        if values.any():
            binary = masks.mask_of(Photo.of(values[..., None]), name)
            found.append(binary if photo is None else masks.fit(binary, photo.shape[:2], name))
        elif may_be_empty:
            size = values.shape if photo is None else photo.shape[:2]
            found.append(values.new_zeros(size).bool())
        else:
            raise InputError(
                f"{name} is empty. Paint a mask in the mask editor, or read a black-and-white file with "
                "Load Mask: Load Image's own mask is only the file's transparency."
            )
    return found


def one_mask(mask: Tensor, name: str, photo: Tensor | None = None, *, may_be_empty: bool = False) -> Tensor:
    count = mask.shape[:-2].numel()
    if count != 1:
        raise InputError(f"{name} takes one mask but got {count}. Connect a single mask.")
    return masks_for(mask, name, photo, may_be_empty=may_be_empty)[0]


def mask_each(
    mask: Tensor, name: str, images: Tensor, *, may_be_empty: bool = False, shared: bool = True
) -> list[Tensor]:
    """Return a mask for each image. If they may be `shared`, one mask will do for all."""
    found = masks_for(mask, name, images[0], may_be_empty=may_be_empty)
    if shared and len(found) == 1:
        return found * len(images)
    if len(found) != len(images):
        raise InputError(f"There are {len(images)} photos and {len(found)} masks in {name}. Give each photo its own.")
    return found


def defect_mask(mask: Tensor, name: str, photo: Tensor) -> Tensor:
    """Return the mask of a defect on one photo, or of the place for one."""
    return as_defect(one_mask(mask, name, photo), name)


def defect_masks(mask: Tensor, name: str, photos: Tensor) -> list[Tensor]:
    """Return the mask of each photo's defect."""
    return [as_defect(one, name) for one in mask_each(mask, name, photos, shared=False)]


def as_defect(mask: Tensor, name: str) -> Tensor:
    """Return the mask, unless it marks nearly the whole photo or the part's backdrop."""
    return require_no_backdrop(require_defect(mask, name), name)


def within(good: Sequence[GoodPhoto], allowed: Tensor | None) -> Sequence[GoodPhoto]:
    """Give the good photos their allowed regions, of which there may be one for all or one each."""
    if allowed is None:
        return good
    regions = memory.mask_files(masks_for(allowed, "allowed"), "mask")
    if len(regions) not in (1, len(good)):
        raise InputError(
            f"There are {len(good)} good photos and {len(regions)} allowed regions. Give one, or one each."
        )
    return [replace(photo, allowed=regions[number % len(regions)]) for number, photo in enumerate(good)]
