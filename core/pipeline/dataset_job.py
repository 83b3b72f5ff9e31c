"""A job that writes a dataset: making it, finishing one that was stopped, or adding to one."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..compositing import check
from ..data import manifest
from ..data.contents import CONTACT_SHEET
from ..data.encoding import EncodedSample, SampleEncoder
from ..data.export import Export
from ..data.files import require_writable
from ..data.split import TRAIN
from ..data.writer import DatasetWriter
from ..errors import InputError
from ..methods import METHODS
from ..methods.interface import ModelKind
from ..placement.references import with_outlines
from ..progress import Progress
from .job import Job, algorithm_versions
from .pipeline import Pipeline, Sample, SampleId
from .tally import Tally
from .wanted import balancing_rounds, of_each_type

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

StartJob = Callable[[DatasetWriter, Job, "Checkpoint | None", str | None, Progress | None], "DatasetJob"]
"""Takes the arguments of `DatasetJob`, and returns one that runs in this process or one that runs on workers."""


@dataclass(frozen=True)
class Summary:
    """What a job did: it `made` some samples and found others `existing`. `rejected` counts tries by their reason.

    `real` is the number of real images that the dataset holds: for training or, if it is merged, on every side.
    `labels` counts each type's labels on the training side of a merged dataset, and `real_labels` the user's own.
    `findings` says which check ran and which photos were skipped, and warns of samples unlike their references.
    """

    folder: Path
    made: int
    existing: int
    rejected: Mapping[str, int]
    real: int = 0
    findings: str = ""
    labels: Mapping[str, int] = field(default_factory=dict)
    real_labels: Mapping[str, int] = field(default_factory=dict)

    @property
    def contact_sheet(self) -> Path:
        return self.folder / CONTACT_SHEET

    def __str__(self) -> str:
        text = f"Made {self.made} {'sample' if self.made == 1 else 'samples'}"
        if self.existing:
            text += f"; {self.existing} {'was' if self.existing == 1 else 'were'} there already"
        text += f". {check.tally(Counter(self.rejected))} {self.findings}"
        if self.labels:
            counts = [f"{kind} {count} (was {self.real_labels.get(kind, 0)})" for kind, count in self.labels.items()]
            text += f" Your {self.real} photos are merged in. Labels for training: {', '.join(counts)}."
        elif self.real:
            text += f" The dataset also holds {self.real} real {'image' if self.real == 1 else 'images'} for training."
        return text


def require_current_algorithm(folder: Path, record: Mapping[str, Any]) -> None:
    """Refuse to draw for a dataset that another version of the algorithm drew, since the samples would differ."""
    if "method" not in record:
        return  # Save Dataset wrote it
    method = METHODS.get(str(record["method"]))
    if method is None or record.get("algorithm") != algorithm_versions(method):
        raise InputError(
            f"{folder} was drawn by another release of Flawsmith, and this one would draw other samples. "
            "You can still evaluate it and train on it. For more samples, generate into a new folder. "
            "To finish it or remake a sample, use the release that made it. Nothing was changed."
        )


def open_dataset(folder: Path, job: Job, export: Export) -> DatasetWriter:
    """A writer for the job's samples. It needs no model, so a wrong folder is refused before one is loaded."""
    require_current_algorithm(folder, manifest.settings(folder) or {})
    outlined = partial(with_outlines, find_outline=job.outline)
    writer = DatasetWriter(folder, job.inputs, export, job.settings.object, job.settings.augmentation, outlined)
    require_writable(folder)
    return writer


def encoded(sample: Sample, encoder: SampleEncoder, record: Mapping[str, Any]) -> EncodedSample:
    """Return a sample's files and its manifest line, which ends in the job's `record`."""
    whole_record = {**sample.record, **record}
    return encoder.encode(
        sample.defect, sample.index, sample.good, sample.photo, sample.labels, whole_record, sample.listed
    )


def in_background[Item](save: Callable[[Item], None], items: Iterable[Item]) -> None:
    """Save each item on another thread while the next is made. Ctrl-C lets the one that is being saved finish."""
    with ThreadPoolExecutor(1) as saver:
        saving = saver.submit(lambda: None)
        try:
            for item in items:
                saving.result()
                saving = saver.submit(save, item)
        finally:
            saving.result()


class DatasetJob:
    """Fills a dataset in three steps: `prepare` once, `run` each share of the samples, and `finish`.

    `checkpoint_name` is only for people to read. The model is told from others by its content.
    """

    def __init__(
        self,
        writer: DatasetWriter,
        job: Job,
        checkpoint: "Checkpoint | None" = None,
        checkpoint_name: str | None = None,
        progress: Progress | None = None,
    ) -> None:
        self._writer = writer
        self._pipeline = Pipeline(replace(job, inputs=writer.inputs), checkpoint, progress, writer.usable)
        self._model_record = self._pipeline.generator.model_record()
        shared = self._model_record | job.record()
        writer.describe(shared)
        used_model = job.method.model is not ModelKind.NONE
        self._record = shared | {"checkpoint": checkpoint_name if used_model else None}
        self._existing = 0

    def generate(self, indexes: range | None) -> Summary:
        """Take all three steps for these samples of each type, with the whole job as one share.

        A job that balances brings each type to as many labels as there are indexes or, for None, to the most of any.
        """
        tallies = []
        try:
            for wanted in self._rounds(indexes):
                tallies.append(self.run(self._prepare(wanted)))
                if tallies[-1].made < tallies[-1].wanted:
                    break
        except BaseException:
            self._writer.close()  # what was made before the error, or before Cancel, is a whole dataset
            raise
        return self.finish(tallies)

    def prepare(self, indexes: range) -> list[SampleId]:
        """Return those of these samples of each type that the folder lacks, after the long work that they share."""
        return self._prepare(of_each_type(self._writer.inputs.defects, indexes, self._writer.discarded()))

    def _prepare(self, wanted: Sequence[SampleId]) -> list[SampleId]:
        done = self._writer.done()
        missing = [sample for sample in wanted if sample not in done]
        self._existing += len(wanted) - len(missing)
        self._prepare_references(missing)
        return missing

    def _prepare_references(self, missing: Sequence[SampleId]) -> None:
        self._pipeline.prepare(missing)

    def _rounds(self, indexes: range | None) -> Iterator[list[SampleId]]:
        job = self._pipeline.job
        discarded = self._writer.discarded()
        if not job.settings.balance:
            assert indexes is not None
            return iter([of_each_type(job.inputs.defects, indexes, discarded)])
        if indexes is not None and indexes.start:
            raise InputError("A job that balances cannot be shared out with start. Leave one of the two out.")
        own = self._real_labels()
        real = {kind: own[kind] if own else len(found) for kind, found in job.references.defects.items()}
        target = max([*real.values(), *own.values()]) if indexes is None else len(indexes)
        if min(real.values()) >= target:
            counts = ", ".join(f"{kind} {count}" for kind, count in real.items())
            raise InputError(f"Every type has {target} labels or more already ({counts}). Balance to a higher count.")
        return balancing_rounds(real, target, discarded, self._pipeline.expected_labels, self._labels_in)

    def _real_labels(self) -> Counter[str]:
        return Counter(label.kind for label in self._writer.real_labels())

    def _labels_in(self, samples: Sequence[SampleId] | None = None) -> Counter[str]:
        """Count the labels of each type in these samples of the dataset, or in all that are for training."""
        wanted = set(samples or ())
        return Counter(
            label["type"]
            for line in self._writer.sample_lines()
            if (line["split"] == TRAIN if samples is None else (line["defect"], line["index"]) in wanted)
            for label in line["labels"]
        )

    def run(self, share: Sequence[SampleId]) -> Tally:
        """Make and save these samples. Each is saved on another thread while the next is drawn."""
        tally = Tally()
        in_background(self._save, self._pipeline.run(share, tally))
        return tally

    def _save(self, sample: Sample) -> None:
        self._writer.add(encoded(sample, self._writer.encoder, self._record))

    def finish(self, tallies: Sequence[Tally]) -> Summary:
        """Write the files that describe the whole dataset. Any sample that could not be made is then an error."""
        self._writer.close()
        total = sum(tallies, Tally())
        total.require_all_made()
        findings = total.findings(self._pipeline.job.settings.check_kind)
        writer = self._writer
        summary = Summary(writer.folder, total.made, self._existing, total.rejected, writer.real_count(), findings)
        if not writer.layout.merged:
            return summary
        real = self._real_labels()
        counts = real + self._labels_in()
        labels = {kind: counts[kind] for kind in writer.layout.class_of if counts[kind]}
        return replace(summary, labels=labels, real_labels=real)
