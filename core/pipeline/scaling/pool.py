"""The driver's side of the workers: it keeps each supplied with a task, and answers their questions.

Ray places the workers, notices when one dies, starts it again and repeats its task. A task's result arrives whole or
not at all, so a death neither loses nor doubles any of it.
"""

import logging
import time
from collections import deque
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from typing import Any

import ray
from ray.exceptions import OutOfMemoryError, RayActorError, RayTaskError
from torch import Tensor

from ...data import cache
from ...errors import InputError
from ...progress import Progress
from .cluster import Allotment
from .lending import Lender
from .messages import Claim, Fetch, Outcome, Release, Reply, Report, Turn
from .worker import REPORTING, LoadModel, Task, Worker, release_digest

_RESTARTS = 10  # of one worker
# Ray spends a retry on each attempt to reach a machine that it has not yet found dead, so any limit would end the job.
# A task that kills its worker is still stopped, by the limit on restarts.
_RETRIES = -1
_CHECK_SECONDS = 2.0


@dataclass
class _Member:
    """One worker. `report` is its latest, or None until Ray has found it a machine. `task` numbers what it runs."""

    actor: Any
    next_report: ray.ObjectRef
    report: Report | None = None
    outcome: ray.ObjectRef | None = None
    task: int = 0


class Pool:
    """The workers start in the background, and take tasks as they become ready."""

    def __init__(self, allotment: Allotment, load_model: LoadModel, log: Callable[[str], object]) -> None:
        self.allotment = allotment
        self.lender = Lender()
        self._log = log
        self._logged: set[str] = set()
        self._claims: dict[str, str] = {}  # the process that is computing each entry of the cache
        self._learned: dict[str, dict[str, Tensor]] = {}  # held here too, since the cache may not be writable
        self._last_check = time.monotonic()
        actor_class = ray.remote(  # type: ignore[call-overload]  # Ray's annotations leave out concurrency_groups
            num_cpus=allotment.cpus,
            num_gpus=allotment.gpus,
            max_restarts=_RESTARTS,
            max_task_retries=_RETRIES,
            concurrency_groups={REPORTING: 1},
        )(Worker)
        release = release_digest()
        actors = [actor_class.remote(release, load_model, allotment.threads) for _ in range(allotment.count)]
        self._members = [_Member(actor, actor.exchange.remote(None)) for actor in actors]

    def close(self) -> None:
        for member in self._members:
            ray.kill(member.actor)

    def map(self, tasks: Sequence[Task], progress: Progress) -> Iterator[tuple[int, Outcome]]:
        """Run the tasks, and yield each one's number and outcome as it finishes."""
        waiting = deque(range(len(tasks)))
        for member in self._members:
            member.outcome = None  # of a job that ended early
        while waiting or any(member.outcome for member in self._members):
            waiting.extendleft(self._stranded())
            for member in self._members:
                if waiting and member.report and not member.outcome:
                    member.task = waiting.popleft()
                    member.outcome = member.actor.run.remote(tasks[member.task])
            calls = {call: member for member in self._members for call in (member.next_report, member.outcome) if call}
            ray.wait(list(calls), timeout=_CHECK_SECONDS)
            finished, _ = ray.wait(list(calls), num_returns=len(calls), timeout=0)
            for call in finished:
                member = calls[call]
                if call == member.next_report:
                    self._exchange(member, _result(call), progress)
                else:
                    outcome = _result(call)
                    member.outcome = None
                    self._pass_on(outcome.report, progress)
                    yield member.task, outcome

    def _exchange(self, member: _Member, report: Report, progress: Progress) -> None:
        member.report = report
        reply = None
        if question := report.question:
            reply = Reply(question.id, self._answer(question.content, report.process))
        member.next_report = member.actor.exchange.remote(reply)
        self._pass_on(report, progress)

    def _pass_on(self, report: Report, progress: Progress) -> None:
        for note in report.notes:
            if note not in self._logged:
                self._logged.add(note)
                self._log(note)
        for _ in range(report.steps):
            progress.step()

    def _answer(self, question: Fetch | Claim | Release, process: str) -> object:
        if isinstance(question, Fetch):
            return self.lender.results.of(question.key)
        if isinstance(question, Release):
            self._claims.pop(question.name, None)
            if question.tensors is not None:
                self._learned[question.name] = question.tensors
                cache.keep(question.name, question.tensors)
            return None
        if tensors := self._learned.get(question.name) or cache.recalled(question.name):
            return tensors
        living = {member.report.process for member in self._members if member.report}
        if self._claims.get(question.name) not in living:
            self._claims[question.name] = process
        return Turn.YOURS if self._claims[question.name] == process else Turn.WAIT

    def _stranded(self) -> Iterator[int]:
        """Take back the tasks of workers whose machine has left. Ray would hold them until it gets another."""
        if time.monotonic() < self._last_check + _CHECK_SECONDS:
            return
        self._last_check = time.monotonic()
        gone = {node["NodeID"] for node in ray.nodes() if not node["Alive"]}
        for member in self._members:
            if member.report and member.report.node in gone:
                logging.warning("A worker's machine has left the Ray cluster. It starts again when there is room.")
                member.report = None
                if member.outcome:
                    ray.cancel(member.outcome)
                    member.outcome = None
                    yield member.task


def _result(call: ray.ObjectRef) -> Any:
    """Return a finished call's result. A failure that the user can put right becomes an `InputError`."""
    try:
        return ray.get(call)
    except RayTaskError as error:
        if isinstance(error.cause, InputError):
            raise error.cause from None
        raise
    except (RayActorError, OutOfMemoryError) as error:
        raise InputError(
            "A worker could not start, or kept dying. Check that every machine has Flawsmith installed, and memory "
            f"for all of its workers. Then run the same job again to finish it. Ray says:\n{str(error).strip()}"
        ) from error
