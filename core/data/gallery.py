"""Pages through a dataset's samples and draws each for review, without parsing the manifest again for every one."""

import math
from collections import Counter
from functools import lru_cache
from io import BytesIO
from pathlib import Path
from typing import Any

from PIL import Image, ImageOps

from ..errors import InputError
from . import dataset_sheet, manifest, sheet
from .manifest import MANIFEST

PAGE = 12
_COLUMNS = ("reference", "good photo", "result", "label", "whole")
_GAP = 1
_QUALITY = 92

_Texts = dict[tuple[str, int], bytes]
"""Each sample's line of the manifest, by type and index. As text, it takes a fraction of the memory."""


def page(folder: Path, number: int, defect: str = "") -> dict[str, Any]:
    """Describe page `number` of the samples, counting from 0, with the totals by type. `defect` shows only that type.

    A number past the end gives the last page. A sample's `version` changes if another takes its name.
    """
    texts = _texts(folder)
    chosen = [text for (kind, _), text in texts.items() if kind == defect or not defect]
    pages = max(1, math.ceil(len(chosen) / PAGE))
    number = min(max(number, 0), pages - 1)
    samples = []
    for text in chosen[number * PAGE : (number + 1) * PAGE]:
        line = manifest.decode(text, folder / MANIFEST)
        image = manifest.inside(folder, line["image"])
        version = str(image.stat().st_mtime_ns) if image.exists() else "missing"
        samples.append({key: line[key] for key in ("defect", "index", "split", "image")} | {"version": version})
    totals = sorted(Counter(kind for kind, _ in texts).items())
    return {"totals": totals, "page": number, "pages": pages, "samples": samples}


def picture(folder: Path, defect: str, index: int) -> bytes:
    """Draw a JPEG of five squares: close-ups of the reference, before, after and the label, then the whole sample."""
    text = _texts(folder).get((defect, index))
    if text is None:
        raise InputError(f"{folder} has no sample {index} of {defect!r}. It may have been discarded.")
    panels = sheet.panels(*dataset_sheet.views(folder, manifest.decode(text, folder / MANIFEST)))
    side = max(panels["whole"].size)
    row = Image.new("RGB", (side * len(_COLUMNS), side))
    for column, name in enumerate(_COLUMNS):
        if name in panels:
            square = ImageOps.pad(panels[name], (side, side))
            row.paste(ImageOps.crop(square, _GAP), (column * side + _GAP, _GAP))
    encoded = BytesIO()
    row.save(encoded, "JPEG", quality=_QUALITY, subsampling=0)
    return encoded.getvalue()


def stamp(folder: Path) -> tuple[int, ...]:
    """Return a value that changes whenever a dataset's manifest does. It is empty if there is none."""
    if not (folder / MANIFEST).is_file():
        return ()
    status = (folder / MANIFEST).stat()
    return status.st_ino, status.st_size, status.st_mtime_ns


def _texts(folder: Path) -> _Texts:
    return _read_texts(folder, stamp(folder))


@lru_cache(maxsize=2)
def _read_texts(folder: Path, _stamp: tuple[int, ...]) -> _Texts:
    """Read the samples in order of index, so that one made in place of a discarded sample comes last."""
    found = {(line["defect"], line["index"]): manifest.encode(line) for line in manifest.lines(folder)}
    return {key: found[key] for key in sorted(found, key=lambda key: key[::-1])}
