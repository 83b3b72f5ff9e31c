"""From a job to labelled samples: plan, draw, refine the label, check, and try again where that fails."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from itertools import groupby
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..compositing import check
from ..data.augment import Move
from ..data.photos import Box, Photo
from ..data.recompress import recompressed
from ..errors import InputError
from ..methods.interface import MethodOutput, ModelKind, Request
from ..placement.planner import NoRoomError, Plan, Try
from ..progress import Progress
from .batching import batches
from .job import Job
from .tally import MAX_TRIES, Tally

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

_HOPELESS = 24  # a type is given up after this many rejections with nothing kept
_BLOCK = 1024  # samples are reordered only within blocks, so a job that is stopped has about as many of each type
_FAINTEST = 3 / 255


class SampleId(NamedTuple):
    defect: str
    number: int


@dataclass(frozen=True, eq=False)
class Sample:
    """Sample `index` of a defect type, drawn on good photo number `good`.

    `record` is what its manifest line says of it alone.
    """

    defect: str
    index: int
    good: int
    photo: Photo
    label: Tensor
    record: dict[str, Any]


def sample_ids(defects: Iterable[str], indexes: Iterable[int]) -> list[SampleId]:
    """These indexes of every type, with the types taking turns."""
    return [SampleId(defect, index) for index in indexes for defect in defects]


class Pipeline:
    """Makes a job's samples in three steps: `prepare`, `run` each share, and finish with `Tally.require_all_made`.

    A sample depends only on the job, the model, and its own type and index. So the samples can be shared out freely.
    `usable` numbers the good photos to draw on, if not all.
    """

    def __init__(
        self,
        job: Job,
        checkpoint: "Checkpoint | None" = None,
        progress: Progress | None = None,
        usable: Sequence[int] | None = None,
    ) -> None:
        if checkpoint is None and job.method.model is not ModelKind.NONE:
            raise InputError(f"{job.method.name} needs a model. Connect model, clip and vae, or choose another method.")
        self.job = job
        self._planner = job.planner(usable)
        self._progress = progress or Progress()
        self.generator = job.method.start(job.setup(checkpoint, self._progress))

    def samples(self, wanted: Sequence[SampleId], tally: Tally | None = None) -> Iterator[Sample]:
        """Take all three steps, with the whole job as one share."""
        tally = tally or Tally()
        self.prepare(wanted)
        yield from self.run(wanted, tally)
        tally.require_all_made()

    def prepare(self, wanted: Sequence[SampleId]) -> None:
        """Do the long work that these samples' references need, such as AGO. It is cached for every share."""
        if not self.generator.preparing_steps:
            return
        users = defaultdict(list)
        for defect, number in wanted:
            key = Try(defect, number)
            users[defect, self._planner.first_reference(key)].append(key)
        # No time is spent on a reference that fits nowhere.
        references = [reference for reference, keys in users.items() if any(map(self._has_room, keys[:_HOPELESS]))]
        for done, (defect, reference) in enumerate(references):
            preparing = self.generator.preparing_steps * (len(references) - done)
            self._progress.expect(preparing + self.generator.drawing_steps * len(wanted))
            self.generator.prepare(defect, reference)

    def run(self, share: Sequence[SampleId], tally: Tally) -> Iterator[Sample]:
        """Make these samples, in the order that reuses the most work, and count them in `tally`."""
        tally.wanted += len(share)
        tries = _Tries(self.job, tally)
        for first in range(0, len(share), _BLOCK):
            keys = [Try(*sample) for sample in share[first : first + _BLOCK]]
            while keys:
                for plans in self._batches(keys, tries):
                    batches_left = math.ceil((tally.wanted - tally.made) / len(plans))
                    self._progress.expect(self.generator.drawing_steps * batches_left)
                    yield from self._make(plans, tries)
                keys = tries.take_retries()

    def _has_room(self, key: Try) -> bool:
        try:
            self._planner.plan(key)
        except NoRoomError:
            return False
        return True

    def _batches(self, keys: Sequence[Try], tries: "_Tries") -> Iterator[list[Plan]]:
        """Plans in batches that share a reference and, unless the generator mixes regions, a good photo."""
        mix_regions = self.generator.mixes_regions
        references = {key: (key.defect, self._planner.first_reference(key)) for key in keys}
        by_photo = {key: (references[key], self._planner.good_photo(key)) for key in keys}
        shared = references if mix_regions else by_photo
        for _, group in groupby(sorted(keys, key=lambda key: by_photo[key]), lambda key: shared[key]):
            plans = self._plans(group, tries)
            yield from batches(plans, self._regions, size=self.generator.batch_size, mix_regions=mix_regions)

    def _plans(self, keys: Iterable[Try], tries: "_Tries") -> Iterator[Plan]:
        for key in keys:
            if tries.is_hopeless(key):
                return
            try:
                yield self._planner.plan(key)
            except NoRoomError as error:
                tries.tally.no_room = tries.tally.no_room or str(error)
                tries.reject(key, check.NO_ROOM)

    def _regions(self, plan: Plan) -> list[Box]:
        return [self.generator.region(request) for request in requests_for(plan)]

    def _make(self, plans: Sequence[Plan], tries: "_Tries") -> Iterator[Sample]:
        outputs = iter(self.generator.draw([request for plan in plans for request in requests_for(plan)]))
        for plan in plans:
            labelled = [self._label(plan.photo, next(outputs)) for _ in plan.targets]
            reasons = [one for one in labelled if isinstance(one, str)]
            if reasons:
                tries.reject(plan.key, reasons[0])
            else:
                defects = [one for one in labelled if not isinstance(one, str)]
                yield self._assemble(plan, defects, tries.keep(plan.key))

    def _label(self, photo: Photo, output: MethodOutput) -> MethodOutput | str:
        """Fit one defect's mask to what really changed, or return the reason for rejecting it."""
        if not self.job.settings.check:
            return output if output.mask.any() else check.NO_CHANGE
        good = photo.pixels(output.box)
        refined = check.refine_mask(good, output.pixels, output.mask)
        least_change = min(max(output.contrast / 2, _FAINTEST), check.VISIBLE)
        reason = check.rejection_reason(good, refined, output.mask, least_change)
        return reason or output._replace(pixels=refined.pixels, mask=refined.label)

    def _assemble(self, plan: Plan, defects: Sequence[MethodOutput], rejected: list[str]) -> Sample:
        """Copy each defect's labelled pixels, and no others, into the good photo."""
        photo = replace(plan.photo, array=plan.photo.array.copy())
        label = torch.from_numpy(np.zeros(photo.size, bool))
        for defect in defects:
            photo.array[defect.box][defect.mask.numpy()] = photo.quantize(defect.pixels[defect.mask])
            label[defect.box] |= defect.mask
        references = [self.job.references.defects[target.defect][target.reference] for target in plan.targets]
        record: dict[str, Any] = {
            "reference": references[0].name,
            "reference_mask": references[0].mask_name,
            "references": [reference.name for reference in references],
            "rejected": rejected,
        }
        if plan.move != Move():
            record["move"] = asdict(plan.move)
        record |= self.generator.type_record(plan.key.defect)
        return Sample(plan.key.defect, plan.key.number, plan.good, recompressed(photo, label), label, record)


def requests_for(plan: Plan) -> list[Request]:
    """What a generator is asked to draw for a plan."""
    return [
        Request(target.defect, target.reference, plan.photo, target.mask, target.seed, plan.repeat)
        for target in plan.targets
    ]


class _Tries:
    """Keeps track of one share's rejected tries, and decides which are tried again."""

    def __init__(self, job: Job, tally: Tally) -> None:
        self.tally = tally
        self._job = job
        self._retries: list[Try] = []
        self._reasons: dict[SampleId, list[str]] = defaultdict(list)
        self._kept_by_type: Counter[str] = Counter()
        self._rejected_by_type: Counter[str] = Counter()

    def keep(self, key: Try) -> list[str]:
        """Count a finished sample, and return why each of its earlier tries was rejected."""
        self.tally.made += 1
        self._kept_by_type[key.defect] += 1
        return self._reasons.pop(SampleId(key.defect, key.number), [])

    def reject(self, key: Try, reason: str) -> None:
        self.tally.rejected[reason] += 1
        self._rejected_by_type[key.defect] += 1
        self._reasons[SampleId(key.defect, key.number)].append(reason)
        if key.attempt + 1 < MAX_TRIES:
            self._retries.append(key._replace(attempt=key.attempt + 1))

    def take_retries(self) -> list[Try]:
        retries = self._retries
        self._retries = []
        return retries

    def is_hopeless(self, key: Try) -> bool:
        """Whether to give a type up. One with several references is not given up before all have had a try."""
        all_tried = key.attempt > 0 or len(self._job.references.defects[key.defect]) == 1
        return all_tried and not self._kept_by_type[key.defect] and self._rejected_by_type[key.defect] >= _HOPELESS
