"""Keeps the photos that were decoded last, since a job reads each several times and decoding is slow."""

import hashlib
from collections import OrderedDict
from collections.abc import Callable
from threading import Lock
from typing import Generic, TypeVar

Decoded = TypeVar("Decoded")


class Recent(Generic[Decoded]):
    """Holds up to `limit` bytes, as `size_of` counts them. Files are known by their content, so nothing goes stale."""

    def __init__(self, limit: int, size_of: Callable[[Decoded], int]) -> None:
        self._limit = limit
        self._size_of = size_of
        self._held = 0
        self._kept: OrderedDict[bytes, Decoded] = OrderedDict()
        self._lock = Lock()

    def decoded(self, content: bytes, decode: Callable[[], Decoded]) -> Decoded:
        """Return what `decode` makes of a file's content, or made of it lately."""
        key = hashlib.sha256(content).digest()
        with self._lock:
            if key in self._kept:
                self._kept.move_to_end(key)
                return self._kept[key]
        result = decode()
        with self._lock:
            if key not in self._kept:
                self._kept[key] = result
                self._held += self._size_of(result)
            while self._held > self._limit:
                self._held -= self._size_of(self._kept.popitem(last=False)[1])
        return result
