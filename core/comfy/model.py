"""What Flawsmith reads from a connected model: its layers, its window size and its noise schedule."""

from collections.abc import Iterator
from typing import Any, NamedTuple

import comfy.model_sampling
import comfy.sd
from comfy.ldm.modules.attention import SpatialTransformer
from comfy.ldm.modules.diffusionmodules.openaimodel import Downsample, UNetModel, Upsample
from comfy.model_base import BaseModel
from comfy.model_patcher import ModelPatcher
from torch import Tensor, nn

from ..errors import InputError

type Model = ModelPatcher
"""What a MODEL socket carries: a network with its patches, which may not be loaded."""

type Unet = BaseModel
"""The network inside a `Model`, with its noise schedule."""

type Clip = comfy.sd.CLIP
type Vae = comfy.sd.VAE
Conditioning = list[list[Any]]

Layer = tuple[str, int, int]
"""A transformer layer as ComfyUI's patch slots name it: the UNet's stage, the block, and the layer in that block."""

LATENT_SIDE = "flawsmith_latent_side"
"""The attachment by which a loader states its model's latent side, if that is not SD 1.5's or SDXL's."""

PRESETS = "flawsmith_presets"
"""The attachment by which a loader names the presets that suit its model. A method takes the first that it has."""

_SD15_LATENT_SIDE = 64
_SDXL_LATENT_SIDE = 128


class Checkpoint(NamedTuple):
    model: Model
    clip: Clip
    vae: Vae

    @property
    def preferred_presets(self) -> tuple[str, ...]:
        """The presets that the model's loader asked for, best first."""
        return self.model.get_attachment(PRESETS) or ()


def blocks(model: Unet) -> Iterator[tuple[tuple[str, int], int, nn.Module]]:
    """The parts of the UNet's blocks in forward order.

    Each comes after its stage and block number, and the factor by which its grid is coarser than the latent.
    """
    unet = model.diffusion_model
    if not isinstance(unet, UNetModel):
        raise InputError(f"Flawsmith cannot patch a {type(model).__name__} model. Load an SD 1.5 or SDXL checkpoint.")
    stages = {"input": unet.input_blocks, "middle": [unet.middle_block or []], "output": unet.output_blocks}
    factor = 1
    for stage, stage_blocks in stages.items():
        for number, block in enumerate(stage_blocks):
            for module in block:
                yield (stage, number), factor, module
                if isinstance(module, Downsample):
                    factor *= 2
                elif isinstance(module, Upsample):
                    factor //= 2


def layer_factors(model: Unet) -> dict[Layer, int]:
    """The transformer layers in forward order, each with the factor by which its grid is coarser than the latent."""
    return {
        (*place, index): factor
        for place, factor, module in blocks(model)
        if isinstance(module, SpatialTransformer)
        for index in range(len(module.transformer_blocks))
    }


def attention_layers(model: Model) -> list[Layer]:
    """The transformer layers in forward order."""
    return list(layer_factors(model.model))


def layer_at(model: Model, number: int) -> Layer:
    """The layer that a user means by a number, counting from 0 in forward order."""
    layers = attention_layers(model)
    if number >= len(layers):
        raise InputError(f"There is no layer {number}: this model's are 0 to {len(layers) - 1}.")
    return layers[number]


def require_supported(model: Model) -> None:
    """Refuse a model that needs more than a latent, a prompt and an inpainting input, which is all that we give it."""
    attention_layers(model)
    has_timesteps = isinstance(model.get_model_object("model_sampling"), comfy.model_sampling.ModelSamplingDiscrete)
    takes_latent_alone = model.model.diffusion_model.in_channels == model.model.latent_format.latent_channels
    if not has_timesteps or not (takes_latent_alone or is_inpainting(model)):
        raise InputError("Load an SD 1.5 or SDXL checkpoint. Image-editing, video and EDM ones do not work.")


def is_inpainting(model: Model) -> bool:
    return bool(model.model.concat_keys)


def window_side(model: Model, vae: Vae) -> int:
    """The side, in pixels, of the images that the model was trained on."""
    require_supported(model)
    if vae.latent_channels != model.model.latent_format.latent_channels:
        raise InputError("This VAE belongs to another kind of model. Connect the VAE of the model's own checkpoint.")
    usual_side = _SDXL_LATENT_SIDE if model.model.adm_channels else _SD15_LATENT_SIDE
    latent_side = model.get_attachment(LATENT_SIDE) or usual_side
    return latent_side * cell_side(vae)


def cell_side(vae: Vae) -> int:
    """The pixels along one side of a latent cell."""
    return int(vae.spacial_compression_encode())


def training_sigmas(model: Model) -> Tensor:
    """The sigma of each timestep that the model was trained on."""
    require_supported(model)
    return model.get_model_object("model_sampling").sigmas.cpu()


def progress_at(model: Unet, sigma: Tensor) -> float:
    """How far down the noise schedule `sigma` lies: 0 at pure noise, and 1 at the clean image."""
    sampling = model.model_sampling
    return 1 - float(sampling.timestep(sigma[:1])) / len(sampling.sigmas)
