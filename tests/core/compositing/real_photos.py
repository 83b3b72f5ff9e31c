"""Reads the real materials from the folder that `--photos` names."""

from stand_ins import Material

from flawsmith.core.data.masks import read_mask
from flawsmith.core.data.photos import read_photo, rgb

_ORIGINALS = {
    "leather": ("mvtec_leather_cut.png", "mvtec_leather_cut_mask.png", "mvtec_leather_good.png"),
    "kolektor": ("kolektor_crack.jpg", "kolektor_crack_mask.bmp", "kolektor_good.jpg"),
    "fabric": ("aitex_fuzzyball_tiny.png", "aitex_fuzzyball_tiny_mask.png", "aitex_good.png"),
}
_TILE_DEFECTS = "blowhole", "break", "crack", "uneven"
NAMES = [*_ORIGINALS, "tile"]


def _read(photo, mask, good):
    real = read_photo(photo)
    return Material(rgb(real.pixels()), read_mask(mask, real), rgb(read_photo(good).pixels()))


def materials(folder, name):
    """Two of each original, to be seen in two windows, or the first two of each of the tile's defects."""
    if name in _ORIGINALS:
        return 2 * [_read(*(folder / "originals" / file for file in _ORIGINALS[name]))]
    tile = folder / "sets" / "magnetic_tile"
    good = iter(sorted((tile / "train" / "good").glob("*.png")))
    found = []
    for number in range(2):
        for defect in _TILE_DEFECTS:
            photo = sorted((tile / "test" / defect).glob("*.png"))[number]
            found.append(_read(photo, tile / "ground_truth" / defect / f"{photo.stem}_mask.png", next(good)))
    return found
