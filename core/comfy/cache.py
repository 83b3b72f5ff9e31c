"""Optimised prompts and learned tokens on disk, by content, so that each is paid for once."""

import logging
import os
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

VARIABLE = "FLAWSMITH_CACHE"


def folder() -> Path:
    shared = Path(os.environ.get("XDG_CACHE_HOME") or "~/.cache") / "flawsmith"
    return Path(os.environ.get(VARIABLE) or shared).expanduser()


def remembered(name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """A damaged entry is computed again, and a cache that cannot be written to costs only time."""
    file = folder() / f"{name}.safetensors"
    with suppress(OSError, SafetensorError):
        return load(file.read_bytes())
    tensors = {key: value.cpu().contiguous() for key, value in compute().items()}
    scrap = file.with_name(f".{uuid.uuid4().hex}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        scrap.write_bytes(save(tensors))
        scrap.replace(file)
    except OSError as error:
        logging.warning("Flawsmith cannot write to its cache (%s). Set %s to another folder.", error, VARIABLE)
        with suppress(OSError):
            scrap.unlink()
    return tensors
