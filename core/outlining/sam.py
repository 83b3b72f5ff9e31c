"""Fetches and runs SAM 2.1, the Segment Anything Model, with a box as its prompt."""

import logging
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache
from importlib.metadata import version
from pathlib import Path
from typing import Any

import torch
from safetensors import SafetensorError

from ..errors import InputError
from .crop import Crop, Values, resized

REPOSITORY = "facebook/sam2.1-hiera-tiny"
_FILES = ("config.json", "model.safetensors")
_FIRST_TRANSFORMERS = (4, 56)
_PATIENCE = 3  # seconds for Hugging Face to answer
_SIDE = 512  # SAM was trained at 1024 px, which takes several times as long
_INSET = 0.1  # of the box's size, on each side of the second prompt
_INSET_WEIGHT = 0.3
_MEAN = torch.tensor([0.485, 0.456, 0.406]).view(3, 1, 1)
_STD = torch.tensor([0.229, 0.224, 0.225]).view(3, 1, 1)
_INSTEAD = "or choose the threshold outliner, which needs no download."


def folder() -> Path:
    """Return SAM's folder in Hugging Face's cache, downloading it first if need be."""
    import huggingface_hub as hub

    installed = version("transformers")
    if tuple(map(int, installed.split(".")[:2])) < _FIRST_TRANSFORMERS:
        raise InputError(f"transformers {installed} is too old for SAM 2.1. Upgrade it, {_INSTEAD}")
    files = [hub.try_to_load_from_cache(REPOSITORY, name) for name in _FILES]
    if not all(isinstance(file, str) for file in files):
        try:
            # A download keeps retrying when there is no network, whereas this gives up at once.
            hub.get_hf_file_metadata(hub.hf_hub_url(REPOSITORY, _FILES[0]), timeout=_PATIENCE)
            logging.info("Flawsmith is downloading %s (156 MB), to find the defects inside boxes.", REPOSITORY)
            files = [hub.hf_hub_download(REPOSITORY, name) for name in _FILES]
        except Exception as error:  # refusals, network faults and a full disk have no common type
            reason = str(error).strip().partition("\n")[0]
            raise InputError(
                f"{REPOSITORY} could not be downloaded from Hugging Face ({reason}). Go online, {_INSTEAD}"
            ) from error
    return Path(str(files[0])).parent


@torch.inference_mode()
def log_odds(crop: Crop, device: torch.device | None) -> Values:
    """Return SAM's logits for the box's pixels, averaged over its three masks for each of two prompts.

    One prompt is the box. The other is a smaller one, because people draw loosely and SAM fills what it is given.
    """
    device = device or _best_device()
    height, width = crop.surface.shape
    rows, columns = crop.box
    corners = torch.tensor([[columns.start, rows.start], [columns.stop, rows.stop]]) / torch.tensor([width, height])
    prompts = _SIDE * torch.stack([corners, corners.lerp(corners.flip(0), _INSET)]).view(1, 2, 4)
    image = (resized(torch.from_numpy(crop.pixels).permute(2, 0, 1), (_SIDE, _SIDE)) - _MEAN) / _STD
    model = _model().to(device)
    output = model(image[None].to(device), input_boxes=prompts.to(device), multimask_output=True)
    as_drawn, inset = output.pred_masks[0].mean(1, keepdim=True).float().cpu()
    return resized(as_drawn.lerp(inset, _INSET_WEIGHT), (height, width))[0].numpy()[crop.box]


def _best_device() -> torch.device:
    if torch.cuda.is_available():
        return torch.device("cuda")
    return torch.device("mps" if torch.backends.mps.is_available() else "cpu")


@cache
def _model() -> Any:
    source = folder()
    with _quiet():
        from transformers import Sam2Config, Sam2Model

        try:
            config: Any = Sam2Config.from_pretrained(source)
            config.prompt_encoder_config.image_size = _SIDE
            config.vision_config.backbone_feature_sizes = [[_SIDE // stride] * 2 for stride in (4, 8, 16)]
            return Sam2Model.from_pretrained(source, config=config, use_safetensors=True)
        except (OSError, SafetensorError) as error:
            raise InputError(f"SAM 2.1's files are damaged. Delete {source.parents[1]}, {_INSTEAD}") from error


@contextmanager
def _quiet() -> Iterator[None]:
    """Silence the progress bar, and the report of the video weights that go unused."""
    from transformers.utils import logging as messages

    verbosity, had_bars = messages.get_verbosity(), messages.is_progress_bar_enabled()
    messages.set_verbosity_error()
    messages.disable_progress_bar()
    try:
        yield
    finally:
        messages.set_verbosity(verbosity)
        if had_bars:
            messages.enable_progress_bar()
