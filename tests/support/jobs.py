"""Small jobs for the pipeline."""

from shapes import box, speckle

from flawsmith.core.data import memory
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sets import DefectSet


def small_set():
    """One dark dent and two good photos, all 64 px."""
    mask = box((64, 64), 20, 20, 9, 12)
    real = memory.real_defects([speckle((64, 64)) - 0.3 * mask[..., None]], [mask], Photo.of)
    return DefectSet({"dent": real}, memory.good_photos([speckle((64, 64), seed) for seed in (1, 2)], Photo.of))


def contents(folder):
    """Every file of a dataset, by its path."""
    found = (file for file in folder.rglob("*") if file.is_file() and file.name != "lock")
    return {file.relative_to(folder): file.read_bytes() for file in found}
