"""Shows what a job would do, with no model: each reference's outline, and where new defects would go."""

import time
from collections import Counter, defaultdict
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from itertools import chain, islice, zip_longest

from torch import Tensor

from .. import outlining
from ..data import preview_sheets
from ..data.choosing import thinned
from ..data.photos import Box, Photo
from ..data.sets import DefectSet
from ..placement.planner import NoRoomError
from ..placement.plans import Try
from ..placement.references import SeparateDefect
from .job import Job

MAX_REFERENCES_SHOWN = 120
_PATIENCE = 10  # seconds, after which no more references are outlined
_LARGE = 500  # photos, above which only a part of a set is opened
_OF_A_LARGE_SET = 60
_PLACES_SHOWN = 12
_LEAST_OF_A_TYPE = 2


@dataclass(frozen=True)
class Preview:
    """`places` is None if no defect found one. `remarks` are sentences on what the pictures do not show."""

    references: Photo
    places: Photo | None
    remarks: Sequence[str]


def enough_of(inputs: DefectSet) -> DefectSet:
    """Return an unchecked set or, if opening all of its photos would take long, a part of it that says so."""
    references = {real.name for found in inputs.defects.values() for real in found}
    count = max(len(references) + len(inputs.good), len(inputs.own.photos) if inputs.own else 0)
    if count <= _LARGE:
        return inputs
    said = "The set is large, so the rest of this preview is of a part of it. generate checks and uses all of it."
    return thinned(replace(inputs, reading=[*inputs.reading, said]), _OF_A_LARGE_SET)


def preview(job: Job, usable: Mapping[int, str]) -> Preview:
    """Plan the job's first samples. SAM is too slow for this, so unless it is asked for, only its cache is used."""
    remarks = []
    quick = []

    def cached_or_quick(photo: Photo, box: Box, others: Sequence[Box]) -> Tensor:
        known = outlining.cached(photo, box, others)
        if known is not None:
            return known
        quick.append(box)
        return outlining.outline(photo, box, "threshold", others)

    if job.settings.outline == "auto":
        job = replace(job, find_outline=cached_or_quick)
    by_type = [[(kind, real) for real in found] for kind, found in job.references.defects.items()]
    in_turns = filter(None, chain.from_iterable(zip_longest(*by_type)))
    panels = defaultdict(list)
    shown = faint = 0
    deadline = time.monotonic() + _PATIENCE
    for kind, real in islice(in_turns, MAX_REFERENCES_SHOWN):
        if shown >= _LEAST_OF_A_TYPE * len(by_type) and job.settings.outline != "sam" and time.monotonic() > deadline:
            break
        assert isinstance(real, SeparateDefect)
        caption = f"{kind} (too faint)" if real.is_plain else kind
        box = real.box if real.outlined else None
        panels[kind].append(preview_sheets.reference(*real.read(), box, caption, real.name))
        shown += 1
        faint += real.is_plain
    if (total := sum(map(len, by_type))) > shown:
        remarks.append(f"{shown} of the {total} references are shown.")
    if faint:
        remarks.append(f"Nothing stands out in {faint} of these boxes. They are passed over while a type has others.")

    planner = job.planner(usable)
    per_type = max(_PLACES_SHOWN // len(by_type), _LEAST_OF_A_TYPE)
    places = []
    failures: Counter[str] = Counter()
    for kind in job.references.defects:
        for number in range(per_type):
            try:
                plan = planner.plan(Try(kind, number))
            except NoRoomError as error:
                failures[kind] += 1
                if failures[kind] == per_type:
                    remarks.append(f"No place was found for {kind!r}. {error}")
                continue
            boxes = [label.box for label in plan.carried]
            places.append(preview_sheets.place(plan.photo, plan.mask(), boxes, kind, job.inputs.good[plan.good].name))
    if quick:
        remarks.append(
            "Boxes were outlined by the quick threshold. generate uses SAM if it can; --outline sam shows that."
        )
    return Preview(
        preview_sheets.grid(list(chain(*panels.values()))), preview_sheets.grid(places) if places else None, remarks
    )
