"""Real host models with known weights, and ways to watch them."""

from contextlib import contextmanager

import comfy.controlnet
import comfy.sd
import comfy.supported_models
import torch
from comfy.cldm.cldm import ControlNet
from comfy.model_patcher import ModelPatcher
from parity_weights import parameter

from flawsmith.core.comfy.prompt import Encoded
from flawsmith.core.comfy.sandbox import SD15_TOPOLOGY

CPU = torch.device("cpu")


def filled(module, salt=0):
    module.load_state_dict(
        {key: parameter(key, tuple(value.shape), salt) for key, value in module.state_dict().items()}
    )
    return module


def patcher(config, dtype=torch.float32, compute=None, salt=0):
    config.set_inference_dtype(dtype, compute)
    model = config.get_model({})
    filled(model.diffusion_model, salt)
    return ModelPatcher(model, load_device=CPU, offload_device=CPU)


def narrow_model(channels=32, salt=0, dtype=torch.float32, compute=None, inpainting=False):
    """SD 1.5's UNet and noise prediction, with fewer channels."""
    shape = {"model_channels": channels, "context_dim": 64, "in_channels": 9 if inpainting else 4}
    return patcher(comfy.supported_models.SD15(SD15_TOPOLOGY | shape), dtype, compute, salt)


def narrow_sdxl():
    """SDXL's 70 layers and two text encoders, with fewer channels."""
    shape = {"model_channels": 32, "channel_mult": [1, 2, 4], "num_res_blocks": [2, 2, 2], "context_dim": 96}
    shape |= {"transformer_depth": [0, 0, 2, 2, 10, 10], "transformer_depth_middle": 10}
    shape |= {"transformer_depth_output": [0, 0, 0, 2, 2, 2, 10, 10, 10], "use_linear_in_transformer": True}
    shape |= {"num_classes": "sequential", "adm_in_channels": 64 + 6 * 256}
    config = comfy.supported_models.SDXL(SD15_TOPOLOGY | shape)
    text = {"intermediate_size": 64, "num_attention_heads": 4, "num_hidden_layers": 3}
    widths = {f"clip_{key}_model_config": text | {"hidden_size": width} for key, width in (("l", 32), ("g", 64))}
    clip = comfy.sd.CLIP(target=config.clip_target(), model_options=widths | {"dtype": torch.float32})
    filled(clip.cond_stage_model)
    return patcher(config), clip


def tiny_flux():
    shape = {"in_channels": 16, "out_channels": 16, "vec_in_dim": 8, "context_in_dim": 8, "hidden_size": 16}
    shape |= {"mlp_ratio": 1, "num_heads": 1, "depth": 1, "depth_single_blocks": 1, "axes_dim": [4, 6, 6]}
    shape |= {"theta": 10_000, "patch_size": 2, "qkv_bias": True, "guidance_embed": True, "image_model": "flux"}
    fields = comfy.ldm.flux.model.FluxParams.__annotations__
    return patcher(comfy.supported_models.Flux(shape | ({"txt_ids_dims": []} if "txt_ids_dims" in fields else {})))


def narrow_controlnet():
    shape = {"model_channels": 32, "context_dim": 64, "hint_channels": 3, "num_heads": 8}
    return comfy.controlnet.ControlNet(filled(ControlNet(**SD15_TOPOLOGY | shape)), load_device=CPU)


LORA_LAYERS = ("output_blocks.5.1.transformer_blocks.0.attn2.to_v", "middle_block.1.transformer_blocks.0.attn1.to_q")


def lora_factors(layer):
    width = 64 if "attn2" in layer else 128
    return random(3, 128, 4) / 4, random(4, 4, width) / 4


def with_lora(model):
    tensors = {
        f"lora_unet_{layer.replace('.', '_')}.lora_{side}.weight": factor
        for layer in LORA_LAYERS
        for side, factor in zip(("up", "down"), lora_factors(layer), strict=True)
    }
    return comfy.sd.load_lora_for_models(model, None, tensors, 1.0, 0.0)[0]


def bare_unet(*, lora=False):
    """A narrow UNet that the host does not manage, with that LoRA added by plain arithmetic."""
    unet = narrow_model().model.diffusion_model
    for layer in LORA_LAYERS if lora else ():
        unet.get_submodule(layer).weight.data += torch.matmul(*lora_factors(layer))
    return unet


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def conditioning(context):
    return [[context, {}]]


def encoded(context):
    return Encoded.of(conditioning(context))


def relative_error(actual, expected):
    return float((actual - expected).norm() / expected.norm())


@contextmanager
def watching(module, watch):
    """Calls `watch` with the first argument of each of the module's forward calls."""
    hook = module.register_forward_pre_hook(lambda _, arguments: watch(arguments[0]))
    try:
        yield
    finally:
        hook.remove()


@contextmanager
def batch_sizes(module):
    sizes = []
    with watching(module, lambda x: sizes.append(len(x))):
        yield sizes
