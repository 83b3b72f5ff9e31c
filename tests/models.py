"""Real host models with known weights, and ways to watch them."""

from contextlib import contextmanager

import comfy.supported_models
import torch
from comfy.model_patcher import ModelPatcher
from parity_weights import parameter

from flawsmith.host.sandbox import SD15_TOPOLOGY


def narrow_model(channels=32, salt=0, dtype=torch.float32, compute=None, inpainting=False):
    """SD 1.5's UNet and noise prediction, with fewer channels."""
    shape = {"model_channels": channels, "context_dim": 64, "in_channels": 9 if inpainting else 4}
    config = comfy.supported_models.SD15(SD15_TOPOLOGY | shape)
    config.set_inference_dtype(dtype, compute)
    model = config.get_model({})
    unet = model.diffusion_model
    unet.load_state_dict({name: parameter(name, tuple(value.shape), salt) for name, value in unet.state_dict().items()})
    return ModelPatcher(model, load_device=torch.device("cpu"), offload_device=torch.device("cpu"))


def random(seed, *shape):
    return torch.randn(shape, generator=torch.Generator().manual_seed(seed))


def conditioning(context):
    return [[context, {}]]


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
