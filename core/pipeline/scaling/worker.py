"""The Ray actor that runs tasks. It reads no file but the model's, and writes none."""

import hashlib
import platform
import threading
import time
import uuid
from collections.abc import Callable
from functools import lru_cache
from pathlib import Path
from typing import TYPE_CHECKING, Any

import ray
import torch
from torch import Tensor

from ...data import cache
from ...errors import InputError
from ...methods.interface import ModelKind
from ...progress import Progress
from . import lending
from .messages import Claim, Fetch, Outcome, Question, Release, Reply, Report, Turn

if TYPE_CHECKING:
    from ...comfy.model import Checkpoint

LoadModel = Callable[[ModelKind, Callable[[str], object]], "Checkpoint"]
"""Loads the checkpoint of one kind, and tells its second argument where that will run."""

Task = Callable[["Worker"], Any]

REPORTING = "reporting"
"""The actor's second thread, on which it answers the driver while a task runs."""

_REPORT_SECONDS = 0.5


def release_digest() -> str:
    """Return a digest of the source that makes samples. Two checkouts may differ under one version number."""
    hasher = hashlib.sha256()
    for file in sorted(Path(__file__).parents[2].rglob("*.py"), key=Path.as_posix):
        hasher.update(file.read_text(encoding="utf-8").encode())
    return hasher.hexdigest()


class Worker:
    """All that a task needs comes with it or from the driver, so Ray may start a worker anew at any time."""

    def __init__(self, release: str, load_model: LoadModel, threads: int) -> None:
        self._is_same_release = release == release_digest()
        self._load_model = load_model
        self._threads = threads
        self._results = lending.Results(lambda key: self._ask(Fetch(key)))
        self._changed = threading.Condition()
        self._question: Question | None = None
        self._answer: Any = None
        self._notes: list[str] = []
        self._reported_steps = 0
        context = ray.get_runtime_context()
        self._ids = context.get_node_id(), context.get_worker_id()
        self.progress = Progress()
        self.model = lru_cache(1)(self._model)
        self.kept = lru_cache(1)(self._make)

    def run(self, task: Task) -> Outcome:
        self._require_same_release()
        torch.set_num_threads(self._threads)
        lending.borrowed.set(self._results)
        steps_before = self.progress.done
        try:
            with torch.inference_mode(), cache.replaced_by(self._remembered):
                result = task(self)
        except InputError as error:
            raise InputError(_from_here(str(error))) from None  # since not every subclass can be unpickled
        return Outcome(result, self.progress.done - steps_before, self._report())

    @ray.method(concurrency_group=REPORTING)
    def exchange(self, reply: Reply | None) -> Report:
        """Take the reply to the last question. Then report, as soon as there is another or after a short while."""
        self._require_same_release()
        with self._changed:
            if reply and self._question and reply.id == self._question.id:
                self._question = None
                self._answer = reply.content
                self._changed.notify_all()
            self._changed.wait_for(lambda: self._question, _REPORT_SECONDS)
            return self._report()

    def _report(self) -> Report:
        with self._changed:
            steps = self.progress.done - self._reported_steps
            self._reported_steps += steps
            notes, self._notes = self._notes, []
            return Report(*self._ids, self._question, steps, notes)

    def _ask(self, content: Fetch | Claim | Release) -> Any:
        with self._changed:
            self._question = Question(uuid.uuid4().hex, content)
            self._changed.notify_all()
            self._changed.wait_for(lambda: self._question is None)
            return self._answer

    def _remembered(self, name: str, compute: Callable[[], dict[str, Tensor]]) -> dict[str, Tensor]:
        """Get an entry of the driver's cache. Of all the workers that find it missing, only one computes it."""
        while (answer := self._ask(Claim(name))) is Turn.WAIT:
            time.sleep(_REPORT_SECONDS)
        if answer is not Turn.YOURS:
            return answer
        tensors = None
        try:
            tensors = compute()
            return tensors
        finally:
            self._ask(Release(name, tensors))

    def _model(self, kind: ModelKind) -> "Checkpoint":
        return self._load_model(kind, self._note)

    def _make(self, maker: Callable[[], Task]) -> Any:
        """Make what the tasks of one job share, from a function that the driver has lent."""
        return maker()(self)

    def _note(self, text: str) -> None:
        with self._changed:
            self._notes.append(_from_here(text))

    def _require_same_release(self) -> None:
        if not self._is_same_release:
            raise InputError(
                _from_here(
                    "Its Flawsmith is not the release that started the job, so it could draw other samples. "
                    "Install the same one on every machine."
                )
            )


def _from_here(text: str) -> str:
    return f"Worker on {platform.node()}: {text}"
