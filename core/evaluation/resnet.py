"""The pretrained ResNet-18 that the detector and the perceptual figures share."""

from typing import TYPE_CHECKING

import huggingface_hub
from safetensors.torch import load_file
from torch import Tensor, nn

from ..errors import InputError

if TYPE_CHECKING:
    from torchvision.models import ResNet

NAME = "resnet18.a1_in1k"
_IMAGENET_MEAN = 0.485, 0.456, 0.406
_IMAGENET_STD = 0.229, 0.224, 0.225


def weights_file() -> str:
    """Return the file of the network's weights, which is downloaded once."""
    try:
        return huggingface_hub.hf_hub_download(f"timm/{NAME}", "model.safetensors")
    except Exception as error:  # refusals and network faults have no common type
        reason = str(error).strip().partition("\n")[0]
        raise InputError(f"{NAME} could not be downloaded from Hugging Face ({reason}).") from error


def load(file: str) -> "ResNet":
    """Return the network with the weights in `file`."""
    from torchvision.models import resnet18  # which takes a second to import

    network = resnet18()
    network.load_state_dict(load_file(file))
    return network


def stages(network: "ResNet") -> nn.ModuleList:
    """Return the network's five stages, each of which halves the resolution."""
    stem = nn.Sequential(network.conv1, network.bn1, network.relu)
    first = nn.Sequential(network.maxpool, network.layer1)
    return nn.ModuleList([stem, first, network.layer2, network.layer3, network.layer4])


def normalised(pixels: Tensor) -> Tensor:
    """Normalise (..., 3, H, W) pixels in [0, 1] as the network's training pictures were."""
    mean, deviation = (pixels.new_tensor(values).view(3, 1, 1) for values in (_IMAGENET_MEAN, _IMAGENET_STD))
    return (pixels - mean) / deviation
