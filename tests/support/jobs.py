"""Small jobs for the pipeline."""

from shapes import box, speckle

from flawsmith.core.data import memory
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.methods.paste import Paste
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.pipeline.pipeline import Pipeline, sample_ids


def small_set():
    """One dark dent and two good photos, all 64 px."""
    mask = box((64, 64), 20, 20, 9, 12)
    real = memory.real_defects([speckle((64, 64)) - 0.3 * mask[..., None]], [mask], Photo.of)
    return DefectSet({"dent": real}, memory.good_photos([speckle((64, 64), seed) for seed in (1, 2)], Photo.of))


def contents(folder):
    """Every file of a dataset, by its path."""
    found = (file for file in folder.rglob("*") if file.is_file() and file.name != "lock")
    return {file.relative_to(folder): file.read_bytes() for file in found}


def paste_job(reference, mask, good, allowed=None, **settings):
    """A job that pastes the type "flaw" on good tensors in turn. `settings` may be the job's or the method's."""
    inputs = DefectSet({"flaw": memory.real_defects([reference], [mask], Photo.of)}, memory.good_photos(good, Photo.of))
    if allowed is not None:
        inputs = inputs.within(memory.mask_files([allowed], "region")[0])
    return Job(inputs, Paste(Paste.defaults().taking(settings)), JobSettings().taking(settings), photos_in_turn=True)


def samples_of(job, count):
    made = Pipeline(job).samples(sample_ids(job.inputs.defects, range(count)))
    return sorted(made, key=lambda sample: sample.index)
