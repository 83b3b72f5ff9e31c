"""Making one sample of a dataset again, from its manifest line and the dataset's own copy of its inputs."""

from itertools import islice
from pathlib import Path
from typing import TYPE_CHECKING

from ..data import manifest
from ..data.formats import FORMATS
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

    def remake(self, checkpoint: "Checkpoint | None", progress: Progress | None = None) -> Sample:
        pipeline = Pipeline(self.job, checkpoint, progress, self._usable)
        if pipeline.generator.model_record()["model"] != self._model_digest:
            raise InputError(
                f"That sample was made with another model ({self.checkpoint_name}). Use it, with the same LoRAs."
            )
        (sample,) = pipeline.samples([self._id])
        return sample
