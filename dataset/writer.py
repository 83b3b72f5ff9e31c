"""Writing samples to a folder, one at a time."""

import json
from collections.abc import Mapping
from pathlib import Path

from PIL import Image
from torch import Tensor

from ..errors import InputError
from . import sheet
from .photos import Photo

FORMAT_VERSION = 1
MAX_SAMPLES = 100_000  # names have five digits, and readers pair images with masks by sort order
MANIFEST = "manifest.jsonl"
CONTACT_SHEET = "contact_sheet.png"
_ENTRIES = ("images", "masks", MANIFEST, CONTACT_SHEET)
_SHEET_TILES = 24


class DatasetWriter:
    """Touches the disk only when given a sample, and never writes over anything."""

    def __init__(self, folder: Path) -> None:
        if folder.exists() and not folder.is_dir():
            raise InputError(f"{folder} is a file. Give a folder to write to.")
        if used := [name for name in _ENTRIES if (folder / name).exists()]:
            raise InputError(f"{folder} already holds {', '.join(used)}. Give a new folder; nothing was changed.")
        self.folder = folder
        self.count = 0
        self._tiles: list[Image.Image] = []

    def show(self, pixels: Tensor, label: Tensor, caption: str) -> None:
        """Put a picture on the contact sheet, while there is room."""
        if len(self._tiles) < _SHEET_TILES:
            self._tiles.append(sheet.tile(pixels, label, caption))

    def add(self, index: int, photo: Photo, label: Tensor, record: Mapping[str, object]) -> None:
        """The manifest line comes last, so every sample that it lists is whole."""
        files = {"image": f"images/{index:05d}.png", "mask": f"masks/{index:05d}.png"}
        for name, picture in zip(files.values(), (photo, Photo(label[..., None].float())), strict=True):
            (self.folder / name).parent.mkdir(parents=True, exist_ok=True)
            with (self.folder / name).open("xb") as file:
                picture.image().save(file, "PNG", icc_profile=picture.profile, compress_level=3)
        with (self.folder / MANIFEST).open("a", encoding="utf-8", newline="\n") as manifest:
            manifest.write(json.dumps({"format_version": FORMAT_VERSION, "index": index, **files, **record}) + "\n")
        self.count += 1
        self.show(photo.pixels, label, f"{index:05d}")

    def close(self) -> None:
        if self.count:
            sheet.contact_sheet(self._tiles).save(self.folder / CONTACT_SHEET)
