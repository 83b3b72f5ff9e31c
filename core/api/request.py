"""Turns the arguments of `generate` and `preview` into a job, and refuses wrong ones before any photo is read."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from fractions import Fraction
from pathlib import Path
from typing import TYPE_CHECKING, Any

from ..data import folders
from ..data.checking import checked
from ..data.export import Export
from ..data.manifest import SampleRange
from ..data.naming import comma_list
from ..data.readers.options import ReadingOptions
from ..data.sets import MAX_REFERENCES, DefectSet
from ..errors import InputError
from ..methods import METHODS, method_named
from ..methods.interface import Method
from ..pipeline.job import Job, JobSettings
from ..settings import Settings
from .common import AnyPath

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint


@dataclass(frozen=True)
class JobRequest:
    """Everything about a job but its photos. `indexes` is None for a job that balances to the commonest type."""

    method_type: type[Method[Any]]
    preset: str
    method_settings: Mapping[str, Any]
    settings: JobSettings
    reading: ReadingOptions
    export: Export
    indexes: range | None

    @classmethod
    def of(
        cls, method: str, preset: str, settings: dict[str, Any], *, has_masks: bool, log: Callable[[str], object]
    ) -> "JobRequest":
        method_type = method_named(method)
        own = _method_settings(method_type, settings, log)
        if has_masks:
            settings = {"shape": "masks", **settings}
        if type(settings.get("balance")) is int:
            if settings.get("count", settings["balance"]) != settings["balance"]:
                raise InputError("balance and count give different numbers. Give only one of them a number.")
            settings = settings | {"balance": True, "count": settings["balance"]}
        job_settings = JobSettings().taking(settings)
        indexes = SampleRange().taking(settings).indexes()
        to_commonest = job_settings.balance and "count" not in settings and not indexes.start
        request = cls(
            method_type,
            preset,
            own,
            job_settings,
            ReadingOptions().taking(settings),
            Export().taking(settings),
            None if to_commonest else indexes,
        )
        request.method()
        return request

    def method(self, checkpoint: "Checkpoint | None" = None) -> Method[Any]:
        return self.method_type.preset(self.preset, checkpoint).changed(**self.method_settings)

    def job(self, inputs: DefectSet) -> Job:
        return Job(inputs, self.method(), self.settings)


def find_photos(
    request: JobRequest,
    dataset: AnyPath | None = None,
    types: str | Sequence[str] = (),
    references: int | Fraction = 0,
    defect: AnyPath | None = None,
    mask: AnyPath | None = None,
    good: AnyPath | None = None,
    name: str | None = None,
    masks: AnyPath | None = None,
    allowed: AnyPath | None = None,
    narrow: Callable[[DefectSet], DefectSet] | None = None,
) -> DefectSet:
    """Return the checked set that `generate`'s arguments of these names describe, or the part that `narrow` keeps."""
    if not 0 <= references <= MAX_REFERENCES:
        raise InputError(f"references must be a share, or a number up to {MAX_REFERENCES}, but is {references}.")
    if dataset is not None and defect is None and mask is None:
        found = folders.find_set(
            Path(dataset),
            name=name or "",
            types=comma_list(types) if isinstance(types, str) else types,
            good=None if good is None else Path(good),
            options=request.reading,
        )
    elif dataset is not None or defect is None or mask is None or good is None or name is None:
        raise InputError("Give either --dataset, or all of --defect, --mask, --good and --name.")
    elif not name.strip():
        raise InputError("The defect word is empty. Name the defect, such as 'crack'.")
    else:
        found = DefectSet({name: [folders.one_defect(Path(defect), Path(mask), name)]}, [])
        found = folders.with_good_photos(found, Path(good), without=[Path(defect), Path(mask)])
    if allowed is not None:
        found = folders.with_regions(found, Path(allowed))
    if masks is not None:
        found = replace(found, shapes=folders.mask_files(Path(masks)))
    request.settings.placement.require(len(found.shapes))
    return checked(narrow(found) if narrow else found, references)


def _method_settings(
    method: type[Method[Any]], settings: Mapping[str, Any], log: Callable[[str], object]
) -> dict[str, Any]:
    """Pick out the method's own settings. One that only another method has is named and ignored."""
    shared = _option_names([JobSettings(), ReadingOptions(), Export(), SampleRange()])
    own = _option_names([method.defaults()])
    of_any_method = _option_names(other.defaults() for other in METHODS.values())
    for name in settings:
        if name in shared or name in own:
            continue
        if name not in of_any_method:
            raise InputError(f"There is no setting {name!r}. docs/settings.md lists them.")
        log(f"Ignored {name}, which is not a setting of {method.name}.")
    return {name: value for name, value in settings.items() if name in own}


def _option_names(all_settings: Iterable[Settings]) -> set[str]:
    return {name for settings in all_settings for name in settings.options()}
