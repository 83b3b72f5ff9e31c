"""Making one sample of a dataset again, from its manifest line and the dataset's own copy of its inputs."""

import io
from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

import numpy as np

from ..data import manifest
from ..data.formats import FORMATS
from ..data.photos import UnreadableError, decode_photo, read_photo
from ..data.stored import stored_set
from ..errors import InputError
from ..progress import Progress
from .dataset_job import require_current_algorithm
from .job import Job
from .pipeline import Pipeline, Sample, SampleId

if TYPE_CHECKING:
    from ..comfy.model import Checkpoint


class StoredSample:
    """Line `number` of a dataset's manifest, counting from 1, with the job that it records."""

    def __init__(self, folder: Path, number: int) -> None:
        line = next(islice(manifest.lines(folder), number - 1, None), None) if number > 0 else None
        if line is None:
            raise InputError(
                f"{folder / manifest.MANIFEST} has no line {number}. Give a dataset, and one of its lines."
            )
        settings = manifest.settings(folder)
        if "method" not in line or settings is None:
            raise InputError(f"{folder} does not hold the settings and inputs that line {number} was generated from.")
        require_current_algorithm(folder, line)
        self._folder = folder
        try:
            self.job = Job.from_record(stored_set(folder, settings), line)
            self.image: str = line["image"]
            self.checkpoint_name: str | None = line["checkpoint"]
            self.inpainting: bool = line["inpainting"]
            self._model_digest = line["model"]
            self._id = SampleId(line["defect"], line["index"])
            self._usable = FORMATS[settings["format"]].usable([photo["split"] for photo in settings["good"]])
            if self._id.defect not in self.job.inputs.defects:
                raise KeyError(self._id.defect)
        except InputError:
            raise
        except (KeyError, TypeError, ValueError) as error:
            raise InputError(f"The records in {folder} are damaged ({error!r}). Restore them from a copy.") from error

    @classmethod
    def of(cls, folder: Path, defect: str, index: int) -> "StoredSample":
        """Find a sample by its type and index, which stay the same while a job runs. Its line may not."""
        for number, line in enumerate(manifest.lines(folder), 1):
            if (line["defect"], line["index"]) == (defect, index):
                return cls(folder, number)
        raise InputError(f"{folder} has no sample {index} of {defect!r}. Give a type and index from its manifest.")

    @classmethod
    def find(cls, folder: Path, line: int, defect: str, index: int) -> "StoredSample":
        """Find a sample by its `line` or, if that is 0, by type and index. An empty type is the manifest's first."""
        if not line:
            first = next((one["defect"] for one in manifest.lines(folder)), "")
            return cls.of(folder, defect or first, index)
        if defect or index:
            raise InputError("A line names a sample by itself. Set it to 0, or leave the type and the index out.")
        return cls(folder, line)

    def difference(self, sample: Sample) -> str:
        """Say how a remade sample differs from the stored image, or return nothing if they are the same."""
        try:
            stored = read_photo(manifest.inside(self._folder, self.image))
        except UnreadableError:
            return f"It could not be compared with {self.image}, which is missing or damaged."
        remade = decode_photo(io.BytesIO(sample.photo.encoded(self.image)), self.image)
        if remade.array.shape != stored.array.shape:
            return f"It differs from {self.image} in size. That file, or a copy of an input, has been changed."
        gaps = np.abs(remade.array.astype(np.int32) - stored.array).max(axis=2)
        if not gaps.any():
            return ""
        return (
            f"It differs from {self.image} in {np.count_nonzero(gaps)} pixels, by up to {gaps.max()} levels. "
            "Another device rounds a few levels differently. More means that a file of the dataset has been changed."
        )

    def remake(self, checkpoint: "Checkpoint | None", progress: Progress | None = None) -> Sample:
        pipeline = Pipeline(self.job, checkpoint, progress, self._usable)
        if pipeline.generator.model_record()["model"] != self._model_digest:
            raise InputError(
                f"That sample was made with another model ({self.checkpoint_name}). Use it, with the same LoRAs."
            )
        (sample,) = pipeline.samples([self._id])
        return sample
