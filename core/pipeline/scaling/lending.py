"""Lets workers call functions that stay with the driver, so that they read its pictures without sharing its disk."""

import pickle
from collections import OrderedDict
from collections.abc import Callable
from contextvars import ContextVar
from dataclasses import dataclass, fields, replace
from typing import Any

from ...data.sets import DefectSet, GoodPhoto, MaskFile, RealDefect

_KEPT_BYTES = 2**29  # of results, in the driver and in each worker


class Results:
    """The pickled results of lent functions, by key. The latest are kept, and `fetch` gets any other."""

    def __init__(self, fetch: Callable[[int], bytes]) -> None:
        self._fetch = fetch
        self._kept: OrderedDict[int, bytes] = OrderedDict()
        self._size = 0

    def of(self, key: int) -> bytes:
        if key not in self._kept:
            self._kept[key] = self._fetch(key)
            self._size += len(self._kept[key])
        self._kept.move_to_end(key)
        while self._size > _KEPT_BYTES and len(self._kept) > 1:
            _, oldest = self._kept.popitem(last=False)
            self._size -= len(oldest)
        return self._kept[key]


borrowed: ContextVar[Results] = ContextVar("borrowed")
"""Where a worker gets the driver's results from, while it runs a task."""


@dataclass(frozen=True)
class Lent[Result]:
    """Stands, in a worker, for one of the driver's functions. Each call gives a new copy of its result."""

    key: int

    def __call__(self) -> Result:
        return pickle.loads(borrowed.get().of(self.key))


class Lender:
    """The driver's side. A function must take no argument, and must always give the same result."""

    def __init__(self) -> None:
        self._functions: list[Callable[[], Any]] = []
        self.results = Results(lambda key: pickle.dumps(self._functions[key](), pickle.HIGHEST_PROTOCOL))

    def function[Result](self, function: Callable[[], Result]) -> Lent[Result]:
        self._functions.append(function)
        return Lent(len(self._functions) - 1)

    def defect_set(self, inputs: DefectSet) -> DefectSet:
        """Return what drawing needs of a set, in a form that names no file."""
        defects = {kind: [self._picture(real) for real in found] for kind, found in inputs.defects.items()}
        good = [
            replace(self._picture(photo), allowed=photo.allowed and self._picture(photo.allowed))
            for photo in inputs.good
        ]
        return DefectSet(defects, good, [self._picture(shape) for shape in inputs.shapes])

    def _picture[Picture: (RealDefect, GoodPhoto, MaskFile)](self, picture: Picture) -> Picture:
        values = {field.name: getattr(picture, field.name) for field in fields(picture)}
        changes: dict[str, Any] = {name: self.function(value) for name, value in values.items() if callable(value)}
        if "file" in values:
            changes["file"] = None
        return replace(picture, **changes)
