"""Labelled samples from a defect set: plan, draw, paste back, check, and try again where that fails."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from itertools import groupby, takewhile
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..comfy.memory import Batcher, batches_pay
from ..comfy.model import Checkpoint, cell_side, window_side
from ..comfy.progress import Progress
from ..compositing import check
from ..compositing.blend import MethodOutput, Task
from ..compositing.focus import Window
from ..data.augment import Move
from ..data.photos import Photo
from ..data.sets import DefectSet
from ..errors import InputError
from ..methods.driftremover.generator import DriftRemover
from ..methods.o2mag.generator import O2mag
from ..methods.reference import Reference
from ..methods.settings import O2MAGConfig
from ..placement.planner import Key, NoRoomError, Plan, Planner
from .batching import batches
from .cutout import Cutout
from .job import Job

ATTEMPTS = 12
_HOPELESS = 24  # rejections of a type with nothing kept, after which it is given up
_BLOCK = 1024  # samples that are put in order together: a job that is stopped has about as many of each type
_HELD_BYTES = 2**26, 2**29  # of pixels in one batch: on a CPU, and where batches pay


class Method(Protocol):
    preparing_steps: int
    drawing_steps: int

    def draw(self, defect: str, reference: Reference, tasks: Sequence[Task], /) -> list[MethodOutput]: ...


@dataclass(frozen=True, eq=False)
class Sample:
    """A sample, drawn on good photo number `good`. `record` is what its manifest line says of it alone."""

    defect: str
    index: int
    good: int
    photo: Photo
    label: Tensor
    record: dict[str, Any]


class Synthesizer:
    """Each sample depends only on the inputs, the job, and its own type and index."""

    def __init__(
        self,
        checkpoint: Checkpoint,
        inputs: DefectSet,
        job: Job,
        usable: Sequence[int] | None = None,
        method: Method | None = None,
    ) -> None:
        """`usable` is the planner's. A `method` replaces the job's own, as a baseline does."""
        model, _, vae = checkpoint
        self._inputs, self._job = inputs, job
        self._planner = Planner(inputs, job, usable)
        self._progress = progress = Progress(model, 0)
        self._method = method or (
            O2mag(checkpoint, list(inputs.defects), job, progress)
            if isinstance(job.settings, O2MAGConfig)
            else DriftRemover(checkpoint, inputs, job, progress)
        )
        self._reference = lru_cache(8)(
            lambda defect, number: Reference(model, vae, *inputs.defects[defect][number].read(), focus=job.focus)
        )
        self._batcher = Batcher(model, window_side(model, vae) // cell_side(vae))
        self._together = batches_pay(model.load_device) and isinstance(job.settings, O2MAGConfig)
        self.rejected: Counter[str] = Counter()
        self._reasons: dict[tuple[str, int], list[str]] = defaultdict(list)
        self._kept: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()
        self._no_room = ""

    def samples(self, wanted: Sequence[tuple[str, int]]) -> Iterator[Sample]:
        """Samples of these types and indexes, in the order that reuses most work. Any that fail are an error, last."""
        left, prepared = len(wanted), set[tuple[str, int]]()
        for first in range(0, len(wanted), _BLOCK):
            keys = [Key(*sample) for sample in wanted[first : first + _BLOCK]]
            while keys:
                tried, keys = keys, []
                for plans in self._batches(tried, keys):
                    fresh = {(plan.key.defect, plan.targets[0].reference) for plan in plans} - prepared
                    prepared |= fresh
                    drawing = self._method.drawing_steps * math.ceil(left / len(plans))
                    self._progress.expect(self._method.preparing_steps * len(fresh) + drawing)
                    for plan, outcome in zip(plans, self._make(plans), strict=True):
                        if isinstance(outcome, str):
                            self._reject(plan.key, outcome, keys)
                        else:
                            left -= 1
                            self._kept[plan.key.defect] += 1
                            yield outcome
        if left:
            raise InputError(self._failure(left, len(wanted)))

    def _failure(self, left: int, wanted: int) -> str:
        start = f"{left} of {wanted} samples could not be made in up to {ATTEMPTS} tries. {check.tally(self.rejected)}"
        if self.rejected.most_common(1)[0][0] == check.NO_ROOM:
            return f"{self._no_room} {start}"
        return f"{start} Check that the masks lie on the defects, or use a clearer reference or the seeded preset."

    def _reject(self, key: Key, reason: str, retries: list[Key]) -> None:
        self.rejected[reason] += 1
        self._lost[key.defect] += 1
        self._reasons[key[:2]].append(reason)
        if key.attempt + 1 < ATTEMPTS:
            retries.append(key._replace(attempt=key.attempt + 1))

    def _is_hopeless(self, key: Key) -> bool:
        """With several references, not before all have had a try."""
        all_tried = key.attempt > 0 or len(self._inputs.defects[key.defect]) == 1
        return all_tried and not self._kept[key.defect] and self._lost[key.defect] >= _HOPELESS

    def _batches(self, keys: Sequence[Key], retries: list[Key]) -> Iterator[list[Plan]]:
        """Plans that share a reference and, where batches do not pay, a good photo."""
        orders = {key: self._planner.order(key) for key in keys}
        shared = 2 if self._together else 3
        for _, run in groupby(sorted(keys, key=orders.__getitem__), lambda key: orders[key][:shared]):
            plans, held = self._plans(run, retries), _HELD_BYTES[self._together]
            yield from batches(plans, self._windows, most=self._batcher.size, held=held, any_window=self._together)

    def _plans(self, keys: Iterable[Key], retries: list[Key]) -> Iterator[Plan]:
        for key in takewhile(lambda key: not self._is_hopeless(key), keys):
            try:
                yield self._planner.plan(key)
            except NoRoomError as error:
                self._no_room = self._no_room or str(error)
                self._reject(key, check.NO_ROOM, retries)

    def _windows(self, plan: Plan) -> list[Window]:
        reference = partial(self._reference, plan.key.defect)
        return [reference(target.reference).window(target.spot.box, plan.photo.size) for target in plan.targets]

    def _make(self, plans: Sequence[Plan]) -> Iterator[Sample | str]:
        defect = plans[0].key.defect
        cutouts = {
            plan: [Cutout.of(plan, one, self._reference(defect, one.reference), self._job) for one in plan.targets]
            for plan in plans
        }
        groups = defaultdict(list)
        for cutout in (cutout for found in cutouts.values() for cutout in found):
            groups[cutout.reference, None if self._together else cutout.window].append(cutout)
        drawings: dict[Cutout, MethodOutput] = {}
        for (reference, _), group in groups.items():
            draw = partial(self._method.draw, defect, reference)
            drawings.update(zip(group, self._batcher.map(draw, [cutout.task for cutout in group]), strict=True))
        for plan, found in cutouts.items():
            yield self._assemble(plan, {cutout: drawings[cutout] for cutout in found})

    def _assemble(self, plan: Plan, drawings: dict[Cutout, MethodOutput]) -> Sample | str:
        photo = replace(plan.photo, array=plan.photo.array.copy())
        label = torch.from_numpy(np.zeros(photo.size, bool))
        for cutout, drawing in drawings.items():
            if isinstance(sample := cutout.finish(drawing, checked=self._job.check), str):
                return sample
            photo.array[cutout.window.box][sample.label.numpy()] = photo.quantize(sample.pixels[sample.label])
            label[cutout.window.box] |= sample.label
        defect, index, _ = plan.key
        real = [self._inputs.defects[defect][target.reference] for target in plan.targets]
        record: dict[str, Any] = {"reference": real[0].name, "reference_mask": real[0].mask_name}
        record |= {"references": [one.name for one in real], "rejected": self._reasons.pop((defect, index), [])}
        record |= {"move": asdict(plan.move)} if plan.move != Move() else {}
        return Sample(defect, index, plan.good, photo, label, record)
