"""Caches costly tensors on disk, such as optimised prompts and learned tokens, so that each is computed only once."""

import logging
import uuid
from collections.abc import Callable
from contextlib import suppress
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from .environment import Environment
from .files import patiently

VARIABLE = "FLAWSMITH_CACHE"


def folder() -> Path:
    """Return the cache folder: the one that FLAWSMITH_CACHE names, or else `flawsmith` in the user's cache folder."""
    environment = Environment()
    default = Path(environment.xdg_cache_home or "~/.cache") / "flawsmith"
    return Path(environment.flawsmith_cache or default).expanduser()


def _file(name: str) -> Path:
    return folder() / f"{name}.safetensors"


def recalled(name: str) -> dict[str, Tensor] | None:
    """Return the tensors cached under `name`, or None if the entry is missing or damaged."""
    with suppress(OSError, SafetensorError):
        return load(_file(name).read_bytes())
    return None


def remembered(name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
    """Return the tensors cached under `name`, computing and storing them first if there are none.

    The name should be a digest of all that the result depends on. A damaged entry is computed again, and a cache that
    cannot be written to gives only a warning.
    """
    if (tensors := recalled(name)) is not None:
        return tensors
    file = _file(name)
    tensors = {key: value.cpu().contiguous() for key, value in compute().items()}
    temporary = file.with_name(f".{uuid.uuid4().hex}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(save(tensors))
        patiently(lambda: temporary.replace(file))
    except OSError as error:
        logging.warning("Flawsmith cannot write to its cache (%s). Set %s to another folder.", error, VARIABLE)
        with suppress(OSError):
            temporary.unlink()
    return tensors
