"""The sample photos that ship with the pack."""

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
NAME, OBJECT = "rust", "washer"


def sample_set() -> DefectSet:
    return DefectSet({NAME: [one_defect(DEFECT, MASK)]}, good_photos(GOOD))


def copy_to(folder: Path) -> None:
    """Whichever of the workflows' pictures the folder lacks. Two carry a mask as the mask editor saves one."""
    folder.mkdir(parents=True, exist_ok=True)
    for photo, mask in ((DEFECT, MASK), (GOOD_PHOTO, TARGET_MASK)):
        for file in (photo, mask):
            if not (folder / file.name).exists():
                shutil.copyfile(file, folder / file.name)
        if not (painted := folder / f"{photo.stem}_painted.png").exists():
            with Image.open(photo) as image, Image.open(mask) as region:
                image.putalpha(ImageOps.invert(region.convert("L")))
                image.save(painted)
