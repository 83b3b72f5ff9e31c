"""Locates the sample photos that ship with the pack, and copies them for the example workflows."""

import shutil
from pathlib import Path

from PIL import Image, ImageOps

from .folders import good_photos, one_defect
from .sets import DefectSet

FOLDER = Path(__file__).parents[1] / "assets" / "samples"
DEFECT = FOLDER / "flawsmith_defect.png"
MASK = FOLDER / "flawsmith_defect_mask.png"
TARGET_MASK = FOLDER / "flawsmith_target_mask.png"
GOOD = FOLDER / "good"
GOOD_PHOTO = GOOD / "flawsmith_good_1.png"
WASHERS = FOLDER.with_name("washers")
"""A whole set, with enough real defects to keep most of them for scoring."""

NAME = "rust"
OBJECT = "washer"


def sample_set() -> DefectSet:
    """Return the sample photos as a defect set: one rusty washer, and some good ones."""
    return DefectSet({NAME: [one_defect(DEFECT, MASK)]}, good_photos(GOOD))


def copy_to(folder: Path) -> None:
    """Copy into `folder` whichever of the workflows' pictures it lacks.

    The two `_painted` pictures carry their mask in the alpha channel, as ComfyUI's mask editor saves one.
    """
    folder.mkdir(parents=True, exist_ok=True)
    if not (washers := folder / "flawsmith_washers").exists():
        shutil.copytree(WASHERS, washers)
    for photo, mask in ((DEFECT, MASK), (GOOD_PHOTO, TARGET_MASK)):
        for file in (photo, mask):
            if not (folder / file.name).exists():
                shutil.copyfile(file, folder / file.name)
        painted = folder / f"{photo.stem}_painted.png"
        if not painted.exists():
            with Image.open(photo) as image, Image.open(mask) as region:
                image.putalpha(ImageOps.invert(region.convert("L")))
                image.save(painted)
