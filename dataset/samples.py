"""The sample photos that ship with the pack."""

from pathlib import Path

from .folders import good_photos, one_defect
from .sets import DefectSet

FOLDER = Path(__file__).parents[1] / "samples"
DEFECT = FOLDER / "flawsmith_defect.png"
MASK = FOLDER / "flawsmith_defect_mask.png"
TARGET_MASK = FOLDER / "flawsmith_target_mask.png"
GOOD = FOLDER / "good"
NAME, OBJECT = "rust", "washer"


def sample_set() -> DefectSet:
    return DefectSet({NAME: [one_defect(DEFECT, MASK)]}, good_photos(GOOD))
