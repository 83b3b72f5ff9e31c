"""Caches costly tensors on disk, such as optimised prompts and learned tokens, so that each is computed only once."""

import logging
import uuid
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from contextvars import ContextVar
from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save
from torch import Tensor

from .environment import Environment
from .files import patiently

VARIABLE = "FLAWSMITH_CACHE"

Compute = Callable[[], dict[str, Tensor]]
Remember = Callable[[str, Compute], dict[str, Tensor]]

_replacement: ContextVar[Remember | None] = ContextVar("replacement", default=None)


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


def remembered(name: str, compute: Compute) -> dict[str, Tensor]:
    """Return the tensors cached under `name`, computing and storing them first if there are none.

    The name should be a digest of all that the result depends on. A damaged entry is computed again.
    """

    def computed() -> dict[str, Tensor]:
        return {key: value.cpu().contiguous() for key, value in compute().items()}

    if remember := _replacement.get():
        return remember(name, computed)
    if (tensors := recalled(name)) is None:
        tensors = computed()
        keep(name, tensors)
    return tensors


@contextmanager
def replaced_by(remember: Remember) -> Iterator[None]:
    """Have `remembered` call this function, and leave the disk alone. That is how workers share one cache."""
    token = _replacement.set(remember)
    try:
        yield
    finally:
        _replacement.reset(token)


def keep(name: str, tensors: dict[str, Tensor]) -> None:
    """Store an entry. A cache that cannot be written to gives only a warning."""
    file = _file(name)
    temporary = file.with_name(f".{uuid.uuid4().hex}")
    try:
        file.parent.mkdir(parents=True, exist_ok=True)
        temporary.write_bytes(save(tensors))
        patiently(lambda: temporary.replace(file))
    except OSError as error:
        logging.warning("Flawsmith cannot write to its cache (%s). Set %s to another folder.", error, VARIABLE)
        with suppress(OSError):
            temporary.unlink()
