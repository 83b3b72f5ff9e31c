"""Deciding where a job's samples are made: in this process, or on Ray workers."""

from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path
from typing import TYPE_CHECKING, NamedTuple

from ..errors import InputError
from ..methods.interface import ModelKind
from ..pipeline.dataset_job import DatasetJob, StartJob
from .common import load_checkpoint

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint

Log = Callable[[str], object]


@dataclass(frozen=True)
class ModelSource:
    """The checkpoint that the user named, and how it is to run."""

    checkpoint: str
    cpu: bool
    lowvram: bool

    def load(self, kind: ModelKind, log: Log, *, other_gpus: bool = False) -> "Checkpoint":
        inpainting = kind is ModelKind.INPAINTING
        return load_checkpoint(
            self.checkpoint, inpainting=inpainting, cpu=self.cpu, lowvram=self.lowvram, other_gpus=other_gpus, log=log
        )

    def absolute(self) -> "ModelSource":
        """The same source, for a process that has another working folder."""
        path = Path(self.checkpoint)
        return replace(self, checkpoint=str(path.absolute())) if path.is_file() or (path / "unet").is_dir() else self


def _load_on_worker(source: ModelSource, kind: ModelKind, log: Log) -> "Checkpoint":
    """A machine that lacks the driver's path may have a file of that name in ComfyUI's checkpoint folders."""
    path = Path(source.checkpoint)
    if path.is_absolute() and not path.exists():
        source = replace(source, checkpoint=path.name)
    return source.load(kind, log)


class Runner(NamedTuple):
    """How this process loads its model of one kind, and how it starts a job."""

    load: Callable[[ModelKind], "Checkpoint"]
    start_job: StartJob


@dataclass(frozen=True)
class Scale:
    """The `workers` and `ray` arguments of the API. Making one refuses wrong values, and a Python without Ray."""

    workers: int | None
    address: str | None

    def __post_init__(self) -> None:
        if self.workers is not None and (type(self.workers) is not int or self.workers < 1):
            raise InputError(f"workers must be a whole number of 1 or more, but is {self.workers!r}.")
        if self.address is not None and not (isinstance(self.address, str) and self.address.strip()):
            raise InputError(f"ray must be a cluster's HOST:PORT, or auto, but is {self.address!r}.")
        if self._uses_ray:
            try:
                from ..pipeline.scaling import cluster  # noqa: F401
            except ImportError as error:
                raise InputError(
                    f"--workers and --ray need Flawsmith's ray extra ({error}). In a clone of Flawsmith, start the "
                    'command with python run.py, or run: pip install ".[ray]"'
                ) from error

    @property
    def _uses_ray(self) -> bool:
        return self.workers is not None or self.address is not None

    @contextmanager
    def runner(self, source: ModelSource, *, uses_model: bool, log: Log) -> Iterator[Runner]:
        """Start any workers. They last until the block ends, however many jobs it runs."""
        if not self._uses_ray:
            yield Runner(partial(source.load, log=log), DatasetJob)
            return
        from ..pipeline.scaling.cluster import connected
        from ..pipeline.scaling.pool import Pool
        from ..pipeline.scaling.scaled_job import ScaledJob

        with connected(self.workers, self.address, uses_model=uses_model, cpu=source.cpu) as allotment:
            log(str(allotment))
            with closing(Pool(allotment, partial(_load_on_worker, source.absolute()), log)) as pool:
                # It is the workers that say where the model runs.
                load = partial(source.load, log=lambda _: None, other_gpus=bool(allotment.gpus))
                yield Runner(load, partial(ScaledJob, pool))
