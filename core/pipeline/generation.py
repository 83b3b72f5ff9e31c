"""A whole job on disk: making a dataset, finishing one, and making one of its samples again."""

from concurrent.futures import ThreadPoolExecutor
from contextlib import closing
from dataclasses import replace
from itertools import islice
from pathlib import Path

from ..comfy import fingerprint, prompt
from ..comfy.model import Checkpoint, is_inpainting
from ..compositing.check import tally
from ..data import manifest
from ..data.formats import FORMATS
from ..data.stored import stored_set
from ..data.writer import DatasetWriter
from ..errors import InputError
from ..methods.settings import O2MAGConfig
from .job import Job
from .synthesizer import Sample, Synthesizer


def generate(checkpoint: Checkpoint, name: str, writer: DatasetWriter, job: Job, indexes: range) -> str:
    """Make whichever of these samples of each type the writer's folder lacks, and say what happened.

    `name` is the checkpoint's, for people to read: it is told from others by its content.
    """
    inputs = writer.inputs
    synthesizer = Synthesizer(checkpoint, inputs, job, writer.usable)
    shared = {"model": _model(checkpoint, job, list(inputs.defects)), **job.record()}
    writer.describe(shared)
    shared |= {"checkpoint": name, "inpainting": is_inpainting(checkpoint.model)}
    done = writer.done()
    wanted = [(defect, index) for index in indexes for defect in inputs.defects if (defect, index) not in done]
    with closing(writer), ThreadPoolExecutor(1) as saver:  # a sample is saved while the next is drawn
        saving = saver.submit(lambda: None)
        try:
            for made in synthesizer.samples(wanted):
                text = {"prompt": job.prompt(made.defect)} if isinstance(job.settings, O2MAGConfig) else {}
                sample, record = (made.photo, made.label), made.record | text | shared
                saving.result()
                saving = saver.submit(writer.add, made.defect, made.index, made.good, sample, record)
        finally:
            saving.result()
    there = len(indexes) * len(inputs.defects) - len(wanted)
    earlier = f"; {there} {'was' if there == 1 else 'were'} there already" * bool(there)
    return f"Made {len(wanted)} sample{'s' * (len(wanted) != 1)}{earlier}. {tally(synthesizer.rejected)}"


def _model(checkpoint: Checkpoint, job: Job, defects: list[str]) -> str:
    """A word may be an embedding, whose file can change."""
    words = [prompt.word_vectors(checkpoint.clip, word) for word in (job.thing, *defects) if "embedding:" in word]
    return fingerprint.fingerprint(fingerprint.of_checkpoint(checkpoint), words)


def manifest_line(folder: Path, number: int) -> manifest.Line:
    """Lines count from 1."""
    line = next(islice(manifest.lines(folder), number - 1, None), None)
    if line is None:
        raise InputError(f"{folder / manifest.MANIFEST} has no line {number}. Give a dataset, and one of its lines.")
    if "model" not in line or manifest.settings(folder) is None:
        raise InputError(f"{folder} does not hold the settings and inputs that line {number} was generated from.")
    return line


def remake(checkpoint: Checkpoint, folder: Path, line: manifest.Line) -> Sample:
    """From the line's settings and the dataset's own copy of its inputs."""
    try:
        settings, job = manifest.settings(folder) or {}, Job.from_record(line)
        inputs, defect = stored_set(folder, settings), line["defect"]
        usable = FORMATS[settings["format"]].usable([photo["split"] for photo in settings["good"]])
        own = replace(inputs, defects={defect: inputs.defects[defect]})
    except InputError:
        raise
    except (KeyError, TypeError, ValueError) as error:
        raise InputError(f"The records in {folder} are damaged ({error!r}). Restore them from a copy.") from error
    if _model(checkpoint, job, list(inputs.defects)) != line["model"]:
        raise InputError(
            f"That sample was made with another model ({line['checkpoint']}). Use it, with the same LoRAs."
        )
    (made,) = Synthesizer(checkpoint, own, job, usable).samples([(defect, line["index"])])
    return made
