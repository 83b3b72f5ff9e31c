"""From a job to labelled samples: plan, draw, refine the label, check, and try again where that fails."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Mapping, Sequence
from dataclasses import asdict, dataclass, replace
from functools import cache, lru_cache
from typing import TYPE_CHECKING, Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from ..compositing import check
from ..compositing.signature import Resemblance
from ..compositing.verdict import ReferenceCheck, scores_record
from ..data.augment import Move
from ..data.labels import Label, labels_of, masks_of, whole_instance
from ..data.masks import union
from ..data.photos import Box, Photo
from ..data.recompress import recompressed
from ..data.sets import RealDefect
from ..errors import InputError
from ..methods.interface import MethodOutput, ModelKind, Request
from ..placement.planner import NoRoomError
from ..placement.plans import Plan, Try
from ..placement.raster import onto, whole
from ..placement.references import SeparateDefect
from ..progress import Progress
from .batching import batches
from .job import Job
from .ordering import Order
from .tally import Tally
from .tries import HOPELESS, Tries

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

_PROBE_PHOTOS = 96  # the most looks at good photos that are spent on learning whether a type can be drawn
_KEPT_CHECKS = 256


class SampleId(NamedTuple):
    defect: str
    number: int


@dataclass(frozen=True, eq=False)
class Sample:
    """Sample `index` of a defect type, drawn on good photo number `good`.

    `labels` has a mask for each type that it shows, and `record` is what its manifest line says of it alone.
    `listed` has a label for each defect. Both take in the real defects of a labelled photo that it was drawn on.
    """

    defect: str
    index: int
    good: int
    photo: Photo
    labels: dict[str, Tensor]
    record: dict[str, Any]
    listed: Sequence[Label] = ()

    @property
    def label(self) -> Tensor:
        """Every defect of the sample, whatever its type."""
        return union(self.labels.values())


class _Checked(NamedTuple):
    """A drawn defect with its final label, and how it compares with the real one if the check is on."""

    output: MethodOutput
    resemblance: Resemblance | None = None


def sample_ids(defects: Iterable[str], indexes: Iterable[int]) -> list[SampleId]:
    """These indexes of every type, with the types taking turns."""
    return [SampleId(defect, index) for index in indexes for defect in defects]


class Pipeline:
    """Makes a job's samples in three steps: `prepare`, `run` each share, and finish with `Tally.require_all_made`.

    A sample depends only on the job, the model, and its own type and index. So the samples can be shared out freely.
    `usable` maps the number of each good photo to draw on to its split. By default all are used.
    """

    def __init__(
        self,
        job: Job,
        checkpoint: "Checkpoint | None" = None,
        progress: Progress | None = None,
        usable: Mapping[int, str] | None = None,
    ) -> None:
        if checkpoint is None and job.method.model is not ModelKind.NONE:
            raise InputError(f"{job.method.name} needs a model. Connect model, clip and vae, or choose another method.")
        self.job = job
        self._progress = progress or Progress()
        self._can_be_drawn = cache(self._probe)
        self.generator = job.method.start(job.setup(checkpoint, self._progress))
        self._planner = job.planner(usable, self.generator.framing)
        self._check = lru_cache(_KEPT_CHECKS)(self._read_check)

    def samples(self, wanted: Sequence[SampleId], tally: Tally | None = None) -> Iterator[Sample]:
        """Take all three steps, with the whole job as one share."""
        tally = tally or Tally()
        self.prepare(wanted)
        yield from self.run(wanted, tally)
        tally.require_all_made()

    def prepare(self, wanted: Sequence[SampleId]) -> None:
        """Do the long work that these samples' references need, such as AGO. It is cached for every share."""
        references = self.references_of(wanted)
        for done, (defect, reference) in enumerate(references):
            preparing = self.generator.preparing_steps * (len(references) - done)
            self._progress.expect(preparing + self.generator.drawing_steps * len(wanted))
            self.generator.prepare(defect, reference)

    def references_of(self, wanted: Sequence[SampleId]) -> list[tuple[str, int]]:
        """The type and number of each reference that needs long work before these samples are drawn."""
        if not self.generator.preparing_steps:
            return []
        users = defaultdict(list)
        for defect, number in wanted:
            key = Try(defect, number)
            reference = 0 if self.generator.prepares_whole_types else self._planner.first_reference(key)
            users[defect, reference].append(key)
        # No time is spent on a reference that fits nowhere.
        return [reference for reference, keys in users.items() if any(map(self._has_room, keys[:HOPELESS]))]

    def shares(self, wanted: Sequence[SampleId], size: int) -> list[list[SampleId]]:
        """Cut samples into shares of about `size`, in the order in which they are best made.

        Samples that share a window stay together, and those that share references are in neighbouring shares.
        """
        keys = [Try(*sample) for sample in wanted]
        return [[SampleId(*key[:2]) for key in share] for share in Order(self._planner, keys).shares(size)]

    def run(self, share: Sequence[SampleId], tally: Tally) -> Iterator[Sample]:
        """Make these samples, in the order that reuses the most work, and count them in `tally`."""
        tally.wanted += len(share)
        tries = Tries(tally)
        order = Order(self._planner, [Try(*sample) for sample in share])
        for runs in order.stints(tries.take_retries):
            planned = (self._plans(run, tries) for run in runs)
            for plans in batches(planned, self._regions, self.generator):
                batches_left = math.ceil((tally.wanted - tally.made) / len(plans))
                self._progress.expect(self.generator.drawing_steps * batches_left)
                yield from self._make(plans, tries)

    def expected_labels(self, sample: SampleId) -> Counter[str]:
        """How many labels of each type a sample will have if its first try is kept."""
        key = Try(*sample)
        carried = self.job.inputs.good[self._planner.good_photo(key)].labels
        return Counter([*self._planner.types(key), *(label.kind for label in carried)])

    def _has_room(self, key: Try) -> bool:
        try:
            self._planner.plan(key)
        except NoRoomError:
            return False
        return True

    def _plans(self, keys: Iterable[Try], tries: Tries) -> Iterator[Plan]:
        for key in keys:
            if tries.looks_hopeless(key.defect) and not self._can_be_drawn(key.defect):
                return
            try:
                plan = self._planner.plan(key)
            except NoRoomError as error:
                tries.tally.no_room = tries.tally.no_room or str(error)
                tries.reject(key, check.NO_ROOM, photos=len(error.skipped))
                tries.tally.skipped |= self._photo_names(key.defect, error.skipped)
                continue
            tries.tally.skipped |= self._photo_names(key.defect, plan.skipped)
            tries.tally.used |= self._photo_names(key.defect, [plan.good])
            yield plan

    def _photo_names(self, defect: str, numbers: Iterable[int]) -> set[tuple[str, str]]:
        """It is no news that a labelled photo has no room between its defects, so only good ones are named."""
        photos = [self.job.inputs.good[number] for number in numbers]
        return {(defect, photo.name) for photo in photos if not photo.labels}

    def _probe(self, defect: str) -> bool:
        """Whether any of a type's first samples comes out at its first try.

        A share that happens to start on a bad photo or reference must not give up where another would go on.
        So giving up depends on these tries, which are the same however the job is cut.
        """
        looks = 0
        for number in range(max(HOPELESS, len(self.job.references.defects[defect]))):
            try:
                plan = self._planner.plan(Try(defect, number))
            except NoRoomError as error:
                looks += len(error.skipped)
                if looks >= _PROBE_PHOTOS * len(self.job.references.defects[defect]):
                    break
                continue
            (outcome,) = self._draw([plan])
            if not isinstance(outcome, str):
                return True
        return False

    def _regions(self, plan: Plan) -> list[Box]:
        return [self.generator.region(request) for request in requests_for(plan)]

    def _make(self, plans: Sequence[Plan], tries: Tries) -> Iterator[Sample]:
        for plan, outcome in zip(plans, self._draw(plans), strict=True):
            if isinstance(outcome, str):
                tries.reject(plan.key, outcome)
            else:
                pairs = zip(plan.targets, outcome, strict=True)
                tries.tally.count_resemblances(
                    (target.defect, one.resemblance) for target, one in pairs if one.resemblance
                )
                yield self._assemble(plan, outcome, tries.keep(plan.key))

    def _draw(self, plans: Sequence[Plan]) -> Iterator[list[_Checked] | str]:
        """Yield each plan's labelled defects or, if one is rejected, the reason."""
        outputs = iter(self.generator.draw([request for plan in plans for request in requests_for(plan)]))
        for plan in plans:
            labelled = [self._label(request, next(outputs)) for request in requests_for(plan)]
            reasons = [one for one in labelled if isinstance(one, str)]
            yield reasons[0] if reasons else [one for one in labelled if not isinstance(one, str)]

    def _label(self, request: Request, output: MethodOutput) -> _Checked | str:
        """Fit one defect's mask to what really changed and compare it with the real one, or say why it is rejected."""
        if not self.job.settings.check:
            return _Checked(output) if output.mask.any() else check.NO_CHANGE
        good = request.photo.pixels(output.box)
        reference = self._check(request.defect, request.reference, output.contrast)
        kept = reference.of_try(good, output.pixels, output.mask, output.strength)
        if isinstance(kept, str):
            return kept
        return _Checked(output._replace(pixels=kept.pixels, mask=kept.label), kept.resemblance)

    def _read_check(self, defect: str, reference: int, contrast: float) -> ReferenceCheck:
        return ReferenceCheck(*self.job.references.defects[defect][reference].read(), contrast)

    def _assemble(self, plan: Plan, defects: Sequence[_Checked], rejected: list[str]) -> Sample:
        """Copy each defect's labelled pixels, and no others, into the good photo."""
        photo = replace(plan.photo, array=plan.photo.array.copy())
        references = [self.job.references.defects[target.defect][target.reference] for target in plan.targets]
        masks = {target.defect: torch.from_numpy(np.zeros(photo.size, bool)) for target in plan.targets}
        listed = []
        for target, reference, (defect, _) in zip(plan.targets, references, defects, strict=True):
            good = plan.photo.pixels(defect.box)[defect.mask]
            pixels = good.lerp(defect.pixels[defect.mask], self.job.settings.strength.draw(target.seed))
            photo.array[defect.box][defect.mask.numpy()] = photo.quantize(pixels)
            masks[target.defect][defect.box] |= defect.mask
            if reference.labels:  # the user gave this defect one label, however far apart its pieces lie
                found = whole_instance(onto(defect.mask, defect.box, whole(photo.size)))
                listed.append(Label.of(target.defect, found, generated=True))
        if len(listed) < len(defects):
            listed = labels_of(masks, generated=True)
        photo = recompressed(photo, union(masks.values()))
        for kind, mask in masks_of(plan.carried).items():
            masks[kind] = masks[kind] | mask if kind in masks else mask
        record = self._record(plan, references, defects, rejected)
        return Sample(plan.key.defect, plan.key.number, plan.good, photo, masks, record, [*plan.carried, *listed])

    def _record(
        self, plan: Plan, references: Sequence[RealDefect], defects: Sequence[_Checked], rejected: list[str]
    ) -> dict[str, Any]:
        assert isinstance(references[0], SeparateDefect)
        rows, columns = references[0].box
        record: dict[str, Any] = {
            "reference": references[0].name,
            "reference_mask": references[0].mask_name,
            "reference_box": [rows.start, columns.start, rows.stop, columns.stop],
            "references": [reference.name for reference in references],
            "rejected": rejected,
        }
        if references[0].outlined:
            _, outline = references[0].read()
            record["reference_outline"] = Label.of(plan.key.defect, whole_instance(outline)).record()
        if plan.move != Move():
            record["move"] = asdict(plan.move)
        record |= self.generator.type_record(plan.key.defect)
        return record | scores_record([one.resemblance for one in defects if one.resemblance])


def requests_for(plan: Plan) -> list[Request]:
    """What a generator is asked to draw for a plan."""
    return [
        Request(target.defect, target.reference, plan.photo, target.mask, target.seed, plan.repeat, target.anchor)
        for target in plan.targets
    ]
