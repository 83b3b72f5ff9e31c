"""A dataset job whose references are prepared, and whose samples are drawn and encoded, by a pool of workers."""

import math
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property, partial
from typing import TYPE_CHECKING, Any

from ...data.encoding import EncodedSample, SampleEncoder
from ...data.sets import DefectSet
from ...data.writer import DatasetWriter
from ...errors import InputError
from ...methods.interface import ModelKind
from ...progress import Progress
from ..dataset_job import DatasetJob, encoded, in_background
from ..job import Job
from ..pipeline import Pipeline, SampleId
from ..tally import Tally
from .lending import Lent
from .pool import Pool
from .worker import Worker

if TYPE_CHECKING:
    from ...comfy.model import Checkpoint

# A share comes back whole. A large one reuses more work, and a small one loses less when it is interrupted.
_SHARE = 32
_SHARE_ON_GPU = 128
_SHARE_BYTES = 2**28
_SHARES_EACH = 4  # so that the workers end at about the same time
_FULL_BATCH = 16


class _SeparatedJob(Job):
    """A job whose inputs the driver has already parted into single defects. The driver also outlines their boxes."""

    @cached_property
    def references(self) -> DefectSet:
        return self.inputs


@dataclass(frozen=True)
class _Brief:
    """All that a worker is told about a job. `model` identifies the driver's model, and `record` ends every line."""

    job: Job
    usable: Mapping[int, str]
    encoder: SampleEncoder
    model: Mapping[str, Any]
    record: Mapping[str, Any]

    def __call__(self, worker: Worker) -> tuple[Pipeline, "_Brief"]:
        kind = self.job.method.model
        checkpoint = None if kind is ModelKind.NONE else worker.model(kind)
        pipeline = Pipeline(self.job, checkpoint, worker.progress, self.usable)
        if pipeline.generator.model_record() != self.model:
            raise InputError(
                "Its checkpoint, or an embedding that the prompt names, has other weights than the one that started "
                "the job. Put the same files on every machine."
            )
        return pipeline, self


def _prepare(brief: Lent[_Brief], defect: str, reference: int, worker: Worker) -> None:
    pipeline, _ = worker.kept(brief)
    pipeline.generator.prepare(defect, reference)


def _make(brief: Lent[_Brief], share: Sequence[SampleId], worker: Worker) -> tuple[list[EncodedSample], Tally]:
    pipeline, told = worker.kept(brief)
    tally = Tally()
    return [encoded(sample, told.encoder, told.record) for sample in pipeline.run(share, tally)], tally


class ScaledJob(DatasetJob):
    """The driver loads the model too, but only to say which one the workers must have."""

    def __init__(
        self,
        pool: Pool,
        writer: DatasetWriter,
        job: Job,
        checkpoint: "Checkpoint | None" = None,
        checkpoint_name: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        super().__init__(writer, job, checkpoint, checkpoint_name, progress)
        self._pool = pool
        self._progress = progress or Progress()
        job = self._pipeline.job
        inputs = pool.lender.defect_set(job.references)
        sent = _SeparatedJob(inputs, job.method, job.settings, job.photos_in_turn, folder_object=job.object_word)
        brief = _Brief(sent, writer.usable, writer.encoder, self._model_record, self._record)
        self._brief = pool.lender.function(lambda: brief)
        if checkpoint:
            from ...comfy import memory  # which cannot be imported before ComfyUI has been found

            memory.unload_models()  # since a worker needs the driver's GPU

    def _prepare_references(self, missing: Sequence[SampleId]) -> None:
        generator = self._pipeline.generator
        tasks = [partial(_prepare, self._brief, *reference) for reference in self._pipeline.references_of(missing)]
        self._progress.expect(generator.preparing_steps * len(tasks) + generator.drawing_steps * len(missing))
        for _, outcome in self._pool.map(tasks, self._progress):
            self._progress.total += outcome.steps - generator.preparing_steps  # one that was cached takes none

    def run(self, share: Sequence[SampleId]) -> Tally:
        """Cut these samples into smaller shares for the workers, and save each as it comes back."""
        tallies: dict[int, Tally] = {}
        in_background(self._save_all, self._made(share, tallies))
        return sum((tallies[number] for number in sorted(tallies)), Tally())

    def _made(self, wanted: Sequence[SampleId], tallies: dict[int, Tally]) -> Iterator[list[EncodedSample]]:
        if not wanted:
            return
        shares = self._pipeline.shares(wanted, self._share_size(len(wanted)))
        start = self._progress.done
        self._progress.expect(self._pipeline.generator.drawing_steps * len(wanted))
        steps = finished = 0
        for number, outcome in self._pool.map([partial(_make, self._brief, one) for one in shares], self._progress):
            samples, tallies[number] = outcome.result
            steps += outcome.steps
            finished += len(shares[number])
            self._progress.total = start + math.ceil(steps * len(wanted) / finished)
            yield samples

    def _save_all(self, samples: Sequence[EncodedSample]) -> None:
        for sample in samples:
            self._writer.add(sample)

    def _share_size(self, count: int) -> int:
        """Even a small job has a share for each worker. The first good photo stands for the size of all."""
        allotment = self._pool.allotment
        photo_bytes = self._writer.inputs.good[0].read().array.nbytes
        each = math.ceil(count / allotment.count)
        even = min(max(each // _SHARES_EACH, _FULL_BATCH), each)
        limits = _SHARE_ON_GPU if allotment.gpus else _SHARE, _SHARE_BYTES // photo_bytes, even
        return max(min(limits), 1)
