"""What a worker and the driver say to each other while a task runs. The driver keeps calling, and the worker asks."""

from enum import Enum
from typing import Any, NamedTuple

from torch import Tensor


class Fetch(NamedTuple):
    """Asks for the result of the lent function number `key`, such as one that reads a photo."""

    key: int


class Claim(NamedTuple):
    """Asks for an entry of the driver's cache. If it has none, the answer is a `Turn`."""

    name: str


class Turn(Enum):
    YOURS = "this worker is to compute the entry"
    WAIT = "another worker is computing it"


class Release(NamedTuple):
    """Ends a worker's turn, with the entry's tensors unless computing them failed."""

    name: str
    tensors: dict[str, Tensor] | None


class Question(NamedTuple):
    """`id` pairs it with its reply, since Ray may repeat a call, and to a process that has been started anew."""

    id: str
    content: Fetch | Claim | Release


class Reply(NamedTuple):
    id: str
    content: Any


class Report(NamedTuple):
    """A worker's state: Ray's ids of its machine and process, what it waits for, and its news since the last report."""

    node: str
    process: str
    question: Question | None
    steps: int
    notes: list[str]


class Outcome(NamedTuple):
    """A finished task's `result`, the progress `steps` that it took, and its worker's news."""

    result: Any
    steps: int
    report: Report
