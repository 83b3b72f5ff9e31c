"""The ways of drawing a defect. Each is one folder, which implements `interface.Method`, and one line below."""

from typing import Any

from ..errors import InputError
from . import driftremover, o2mag, paste
from .interface import Method

_REGISTERED: list[type[Method[Any]]] = [
    o2mag.O2MAG,
    driftremover.DriftRemover,
    paste.Paste,
]

METHODS = {method.name: method for method in _REGISTERED}
DEFAULT_METHOD = _REGISTERED[0].name


def method_named(name: str) -> type[Method[Any]]:
    if name not in METHODS:
        raise InputError(f"There is no method {name!r}. Choose one of {', '.join(METHODS)}.")
    return METHODS[name]
