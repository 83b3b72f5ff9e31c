"""One file has one digest, however it is loaded."""

import comfy.sd
import comfy.supported_models
import comfy.utils
import pytest
import torch
from comfy.model_patcher import ModelPatcher
from models import CPU, narrow_model, random, with_lora
from torch.overrides import TorchFunctionMode

from flawsmith.core.comfy.fingerprint import of_model
from flawsmith.core.comfy.sandbox import SD15_TOPOLOGY

PRECISIONS = [torch.float16, torch.bfloat16, torch.float8_e4m3fn, torch.float8_e5m2]


def scaled_fp8(model):
    """The model as ComfyUI loads it from a file whose linear layers are in fp8, each with a scale."""
    unet = model.model.diffusion_model
    weights = unet.state_dict()
    for name, layer in unet.named_modules():
        if isinstance(layer, torch.nn.Linear):
            scale = layer.weight.abs().max() / 400
            weights |= {f"{name}.weight": (layer.weight / scale).to(torch.float8_e4m3fn), f"{name}.scale_weight": scale}
    config = comfy.supported_models.SD15(SD15_TOPOLOGY | {"model_channels": 32, "context_dim": 64})
    if hasattr(comfy.utils, "convert_old_quants"):
        weights, _ = comfy.utils.convert_old_quants(weights | {"scaled_fp8": torch.zeros(0, dtype=torch.float8_e4m3fn)})
        config.quant_config = comfy.utils.detect_layer_quantization(weights, "")
    else:
        config.scaled_fp8 = torch.float8_e4m3fn
    config.set_inference_dtype(torch.float16, torch.float32)
    quantised = config.get_model({})
    quantised.diffusion_model.load_state_dict(weights, strict=False)
    assert any("scale" in key for key in quantised.diffusion_model.state_dict())
    return ModelPatcher(quantised, load_device=CPU, offload_device=CPU)


@pytest.mark.parametrize("dtype", PRECISIONS, ids=str)
def test_every_precision_gives_one_digest(narrow, dtype):
    assert of_model(narrow_model(dtype=dtype, compute=torch.float32)) == of_model(narrow)


def test_so_does_scaled_fp8_with_a_lora_loaded_or_not(narrow):
    quantised = scaled_fp8(narrow_model())
    assert of_model(quantised) == of_model(narrow)
    patched = with_lora(quantised)
    patched.patch_model(CPU)
    assert of_model(patched) == of_model(with_lora(narrow)) != of_model(narrow)


def test_offloading_changes_nothing(narrow):
    model = with_lora(narrow_model(dtype=torch.bfloat16))
    model.patch_model(CPU, lowvram_model_memory=1)
    assert of_model(model) == of_model(with_lora(narrow))


def test_a_merge_counts_by_its_models_and_its_ratio_and_not_by_their_precision(narrow):
    def merged(other, ratio):
        model = narrow.clone()
        model.add_patches(other.get_key_patches("diffusion_model."), 1 - ratio, ratio)
        return of_model(model)

    other = narrow_model(salt=1)
    assert merged(other, 0.5) == merged(narrow_model(salt=1, dtype=torch.bfloat16), 0.5)
    assert len({merged(other, 0.5), merged(other, 0.6), merged(narrow, 0.5), of_model(narrow)}) == 4


def test_slight_training_of_one_layer_gives_another_digest(narrow):
    tuned = narrow_model()
    weight = tuned.model.diffusion_model.middle_block[1].transformer_blocks[0].attn2.to_v.weight
    weight.data += 0.003 * weight.std() * random(0, *weight.shape)
    assert of_model(tuned) != of_model(narrow)


def test_every_weight_is_read_on_the_calling_thread(narrow):
    """A function mode sees only its own thread's calls."""
    copied = []

    class Watch(TorchFunctionMode):
        def __torch_function__(self, func, types, args=(), kwargs=None):
            if func is torch.Tensor.cpu:
                copied.append(args[0].shape)
            return func(*args, **(kwargs or {}))

    with Watch():
        of_model(narrow)
    assert len(copied) >= len(list(narrow.model.parameters()))
