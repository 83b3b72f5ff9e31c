"""Letting a gradient pass through ComfyUI's text encoder."""

from comfy.clip_model import CLIPLayer
from torch import nn
from torch.utils.hooks import RemovableHandle


def guard_residuals(encoder: nn.Module) -> list[RemovableHandle]:
    """Hand each layer norm a copy of its input, until the returned hooks are removed.

    CLIP's layers add to that input in place, which breaks the backward pass.
    """
    layers = [module for module in encoder.modules() if isinstance(module, CLIPLayer)]
    norms = [norm for layer in layers for norm in (layer.layer_norm1, layer.layer_norm2)]
    return [norm.register_forward_pre_hook(lambda _, inputs: inputs[0].clone()) for norm in norms]
