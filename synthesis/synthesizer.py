"""Labelled samples from a defect set: plan, draw, paste back, check, and try again where that fails."""

import math
from collections import Counter, defaultdict
from collections.abc import Iterator, Sequence
from dataclasses import asdict, dataclass, replace
from functools import lru_cache, partial
from itertools import groupby
from typing import Any, Protocol

import numpy as np
import torch
from torch import Tensor

from ..dataset.augment import Move
from ..dataset.photos import Photo
from ..dataset.sets import DefectSet
from ..errors import InputError
from ..host.memory import Batcher, batches_pay
from ..host.model import Checkpoint, cell_side, window_side
from ..host.progress import Progress
from ..methods.settings import Settings
from . import check
from .driftremover import DriftRemover
from .focus import Window
from .job import Job
from .o2mag import O2mag
from .paste import Drawing, Task, paste_back
from .planner import Key, NoRoomError, Plan, Planner, Target
from .reference import Reference
from .seed import Look

ATTEMPTS = 12
_HOPELESS = 24  # rejections of a type with nothing kept, after which it is given up
_BLOCK = 1024  # samples that are put in order together: a job that is stopped has about as many of each type
_HELD_BYTES = 2**28  # of good photos in one batch
_FAINTEST = 3 / 255


class Method(Protocol):
    preparing_steps: int
    drawing_steps: int

    def draw(self, defect: str, reference: Reference, tasks: Sequence[Task], /) -> list[Drawing]: ...


@dataclass(frozen=True, eq=False)
class Made:
    """A sample, drawn on good photo number `good`. `record` is what its manifest line says of it alone."""

    defect: str
    index: int
    good: int
    photo: Photo
    label: Tensor
    record: dict[str, Any]


@dataclass(frozen=True, eq=False)
class _Patch:
    """One target of a plan, on its window's box of the photo."""

    plan: Plan
    target: Target
    reference: Reference
    window: Window
    good: Tensor
    start: Tensor
    mask: Tensor
    look: Look

    def task(self) -> Task:
        local = self.window.alone()
        seeded = None if self.start is self.good else local.crop(self.start)
        return Task(local.crop(self.good), local.crop_mask(self.mask), self.target.seed, seeded, self.plan.repeat)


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
            if isinstance(job.settings, Settings)
            else DriftRemover(checkpoint, inputs, job, progress)
        )
        self._reference = lru_cache(8)(
            lambda defect, number: Reference(model, vae, *inputs.defects[defect][number].read(), focus=job.focus)
        )
        self._batcher = Batcher(model, window_side(model, vae) // cell_side(vae))
        self._together = batches_pay(model.load_device) and isinstance(job.settings, Settings)
        self.rejected: Counter[str] = Counter()
        self._reasons: dict[tuple[str, int], list[str]] = defaultdict(list)
        self._kept: Counter[str] = Counter()
        self._lost: Counter[str] = Counter()
        self._no_room = ""

    def samples(self, wanted: Sequence[tuple[str, int]]) -> Iterator[Made]:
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
        """Plans that share a reference. Where batches do not pay, they also share a window, and so a normal branch."""
        orders = {key: self._planner.order(key) for key in keys}
        shared = 2 if self._together else 3
        for _, run in groupby(sorted(keys, key=orders.__getitem__), lambda key: orders[key][:shared]):
            plans: list[Plan] = []
            for key in run:
                if self._is_hopeless(key):
                    break
                try:
                    plans.append(self._planner.plan(key))
                except NoRoomError as error:
                    self._no_room = self._no_room or str(error)
                    self._reject(key, check.NO_ROOM, retries)
                held = sum(photo.levels.nbytes for photo in {plan.photo for plan in plans})
                if len(plans) >= self._batcher.size or held > _HELD_BYTES:
                    yield from self._split(plans)
                    plans = []
            yield from self._split(plans)

    def _split(self, plans: list[Plan]) -> Iterator[list[Plan]]:
        groups = defaultdict(list)
        for plan in plans:
            groups[None if self._together else (plan.photo, self._window(plan, plan.targets[0]))].append(plan)
        yield from groups.values()

    def _window(self, plan: Plan, target: Target) -> Window:
        return self._reference(plan.key.defect, target.reference).window(target.spot.box, plan.photo.size)

    def _make(self, plans: Sequence[Plan]) -> Iterator[Made | str]:
        patches = {plan: [self._patch(plan, target) for target in plan.targets] for plan in plans}
        groups = defaultdict(list)
        for patch in (patch for found in patches.values() for patch in found):
            groups[patch.reference, None if self._together else patch.window].append(patch)
        drawings: dict[_Patch, Drawing] = {}
        for (reference, _), group in groups.items():
            draw = partial(self._method.draw, plans[0].key.defect, reference)
            drawings.update(zip(group, self._batcher.map(draw, [patch.task() for patch in group]), strict=True))
        for plan, found in patches.items():
            yield self._assemble(plan, {patch: drawings[patch] for patch in found})

    def _patch(self, plan: Plan, target: Target) -> _Patch:
        reference, window = self._reference(plan.key.defect, target.reference), self._window(plan, target)
        start = good = plan.photo.pixels(window.box)
        look = Look()
        if isinstance(settings := self._job.settings, Settings) and settings.seeded_start:
            look = Look.draw(settings.variety, np.random.default_rng(target.seed))
            start = reference.donor.warped_into(good, window.box, target.spot, look)
        return _Patch(plan, target, reference, window, good, start, target.spot.within(window.box), look)

    def _assemble(self, plan: Plan, drawings: dict[_Patch, Drawing]) -> Made | str:
        photo = replace(plan.photo, levels=plan.photo.levels.copy())
        label = torch.from_numpy(np.zeros(photo.size, bool))
        for patch, drawing in drawings.items():
            if isinstance(sample := self._finish(patch, drawing), str):
                return sample
            photo.levels[patch.window.box][sample.label.numpy()] = photo.to_levels(sample.pixels[sample.label])
            label[patch.window.box] |= sample.label
        defect, index, _ = plan.key
        real = [self._inputs.defects[defect][target.reference] for target in plan.targets]
        record: dict[str, Any] = {"reference": real[0].name, "reference_mask": real[0].mask_name}
        record |= {"references": [one.name for one in real], "rejected": self._reasons.pop((defect, index), [])}
        record |= {"move": asdict(plan.move)} if plan.move != Move() else {}
        return Made(defect, index, plan.good, photo, label, record)

    def _finish(self, patch: _Patch, drawing: Drawing) -> check.Sample | str:
        local, mask = patch.window.alone(), patch.mask
        if drawing.label is not None:
            mask = mask & local.uncrop_mask(drawing.label)
        contrast = patch.reference.donor.contrast
        wanted = contrast if patch.start is patch.good else 0  # a seeded start has the real defect's already
        generated = drawing.untouched.lerp(drawing.generated, patch.look.redrawn)
        pixels = paste_back(patch.start, mask, local, generated, drawing.untouched, wanted)
        if not self._job.check:
            return check.Sample(pixels, mask) if mask.any() else check.NO_CHANGE
        sample = check.tighten(patch.good, pixels, mask)
        least = min(max(contrast / 2, _FAINTEST), check.VISIBLE)
        return check.fault(patch.good, sample, mask, least) or sample
