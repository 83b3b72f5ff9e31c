"""Fetches and runs SAM 2.1, the Segment Anything Model, with a box as its prompt."""

from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, lru_cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..errors import InputError
from .crop import Crop, Mask

REPOSITORY = "facebook/sam2.1-hiera-tiny"
_FILES = ("config.json", "model.safetensors")
_SIDE = 512
_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)


@cache
def folder() -> Path:
    import huggingface_hub as hub

    if tuple(int(part) for part in version("transformers").split(".")[:2]) < (4, 56):
        raise InputError("SAM 2.1 needs transformers 4.56 or later. Upgrade it, or use the threshold outliner.")
    found = [hub.try_to_load_from_cache(REPOSITORY, name) for name in _FILES]
    if all(isinstance(file, str) for file in found):
        return Path(str(found[0])).parent
    try:
        hub.get_hf_file_metadata(hub.hf_hub_url(REPOSITORY, _FILES[0]), timeout=3)
        return Path([hub.hf_hub_download(REPOSITORY, name) for name in _FILES][-1]).parent
    except Exception as error:  # refusals, network faults and a full disk have no common type
        raise InputError(f"{REPOSITORY} could not be downloaded. Go online, or use the threshold outliner.") from error


@contextmanager
def _quiet() -> Iterator[None]:
    from transformers.utils import logging

    verbosity, bars = logging.get_verbosity(), logging.is_progress_bar_enabled()
    logging.set_verbosity_error()
    logging.disable_progress_bar()
    try:
        yield
    finally:
        logging.set_verbosity(verbosity)
        if bars:
            logging.enable_progress_bar()


@lru_cache(maxsize=1)
def _model(side: int) -> Any:
    from transformers import Sam2Config, Sam2Model

    with _quiet():
        config = Sam2Config.from_pretrained(folder())
        config.prompt_encoder_config.image_size = side
        config.vision_config.backbone_feature_sizes = [[side // stride] * 2 for stride in (4, 8, 16)]
        return Sam2Model.from_pretrained(folder(), config=config, use_safetensors=True).eval()


@torch.inference_mode()
def segment(crop: Crop, device: torch.device | None) -> Mask:
    device = device or torch.device("cuda" if torch.cuda.is_available() else "cpu")
    height, width = crop.surface.shape
    rows, columns = crop.box
    image = F.interpolate(
        torch.from_numpy(crop.pixels).permute(2, 0, 1)[None], (_SIDE, _SIDE), mode="bilinear", antialias=True
    )
    corners = torch.tensor([[[columns.start / width, rows.start / height, columns.stop / width, rows.stop / height]]])
    output = _model(_SIDE).to(device)(
        ((image - _MEAN) / _STD).to(device), input_boxes=(corners * _SIDE).to(device), multimask_output=False
    )
    logits: Tensor = F.interpolate(output.pred_masks[0].cpu(), (height, width), mode="bilinear", antialias=True)
    return logits[0, 0][crop.box].numpy() > 0
