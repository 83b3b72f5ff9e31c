"""What Flawsmith reads from a connected model: its layers, window size and noise levels."""

from typing import Any, NamedTuple, TypeAlias

import comfy.model_sampling
import comfy.sd
from comfy.ldm.modules.attention import SpatialTransformer
from comfy.ldm.modules.diffusionmodules.openaimodel import Downsample, UNetModel, Upsample
from comfy.model_base import BaseModel
from comfy.model_patcher import ModelPatcher
from torch import Tensor

from ..errors import InputError

Model: TypeAlias = ModelPatcher
Clip: TypeAlias = comfy.sd.CLIP
Vae: TypeAlias = comfy.sd.VAE
Conditioning = list[list[Any]]
Layer = tuple[str, int, int]

LATENT_SIDE = "flawsmith_latent_side"
"""The attachment by which a loader states its model's latent side, if that is not SD 1.5's or SDXL's."""


PRESET = "flawsmith_preset"
"""The attachment by which a loader names the preset that suits its model, if that is not the paper's."""


class Checkpoint(NamedTuple):
    model: Model
    clip: Clip
    vae: Vae


def layer_factors(model: BaseModel) -> dict[Layer, int]:
    """The transformer layers in forward order, named as the host's patch slots are, with their downscaling."""
    unet = model.diffusion_model
    if not isinstance(unet, UNetModel):
        raise InputError(f"Flawsmith cannot patch a {type(model).__name__} model. Load an SD 1.5 or SDXL checkpoint.")
    stages = {"input": unet.input_blocks, "middle": [unet.middle_block or []], "output": unet.output_blocks}
    factors: dict[Layer, int] = {}
    factor = 1
    for stage, blocks in stages.items():
        for number, block in enumerate(blocks):
            for module in block:
                if isinstance(module, SpatialTransformer):
                    factors |= {(stage, number, index): factor for index in range(len(module.transformer_blocks))}
                elif isinstance(module, Downsample | Upsample):
                    factor = factor * 2 if isinstance(module, Downsample) else factor // 2
    return factors


def attention_layers(model: Model) -> list[Layer]:
    return list(layer_factors(model.model))


def layer_at(model: Model, number: int) -> Layer:
    layers = attention_layers(model)
    if number >= len(layers):
        raise InputError(f"There is no layer {number}: this model's are 0 to {len(layers) - 1}.")
    return layers[number]


def injected_layers(model: Model, first: int) -> list[Layer]:
    """The layers from number `first` on. Below 0: from the decoder's last block at its coarsest attention grid."""
    factors = layer_factors(model.model)
    decoder = {layer[:2]: factor for layer, factor in factors.items() if layer[0] == "output"}
    block = max(decoder, key=lambda block: (decoder[block], block))
    return list(factors)[list(factors).index((*block, 0) if first < 0 else layer_at(model, first)) :]


def require_supported(model: Model) -> None:
    """Passes that Flawsmith runs itself give the UNet a latent, a prompt and at most an inpainting input."""
    attention_layers(model)
    discrete = isinstance(model.get_model_object("model_sampling"), comfy.model_sampling.ModelSamplingDiscrete)
    plain = model.model.diffusion_model.in_channels == model.model.latent_format.latent_channels
    if not discrete or not (is_inpainting(model) or plain):
        raise InputError("Load an SD 1.5 or SDXL checkpoint. Image-editing, video and EDM ones do not work.")


def require_text_to_image(model: Model) -> None:
    require_supported(model)
    if is_inpainting(model):
        raise InputError("O2MAG needs a text-to-image checkpoint. Inpainting ones work only with DriftRemover.")


def is_inpainting(model: Model) -> bool:
    return bool(model.model.concat_keys)


def window_side(model: Model, vae: Vae) -> int:
    """The side, in pixels, of the images that the model was trained on."""
    require_supported(model)
    if vae.latent_channels != model.model.latent_format.latent_channels:
        raise InputError("This VAE belongs to another kind of model. Connect the VAE of the model's own checkpoint.")
    return (model.get_attachment(LATENT_SIDE) or (128 if model.model.adm_channels else 64)) * cell_side(vae)


def preferred_preset(model: Model) -> str:
    return str(model.get_attachment(PRESET) or "paper")


def cell_side(vae: Vae) -> int:
    """Pixels along one side of a latent cell."""
    return int(vae.spacial_compression_encode())


def training_sigmas(model: Model) -> Tensor:
    """Sigma at each training timestep."""
    require_supported(model)
    return model.get_model_object("model_sampling").sigmas.cpu()


def progress_at(model: BaseModel, sigma: Tensor) -> float:
    """How far down the noise schedule `sigma` lies: 0 at pure noise, 1 at the clean image."""
    sampling = model.model_sampling
    return 1 - float(sampling.timestep(sigma[:1])) / len(sampling.sigmas)
