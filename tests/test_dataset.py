"""Photos and masks in, datasets out."""

import json
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import Image, ImageCms
from shapes import box, masks, seeds, speckle

from flawsmith.dataset import photos
from flawsmith.dataset.masks import read_mask
from flawsmith.dataset.photos import Photo, list_photos, read_photo
from flawsmith.dataset.writer import DatasetWriter
from flawsmith.errors import InputError

MASK = box((48, 64), 10, 20, 12, 9)


def levels(on, off=0, dtype=np.uint8):
    return Image.fromarray(np.where(MASK.numpy()[(..., *[None] * np.ndim(on))], on, off).astype(dtype))


@pytest.mark.parametrize(
    ("name", "image"),
    [
        ("plain.png", levels(255)),
        ("ones.png", levels(1)),
        ("bits.png", levels(255).convert("1")),
        ("lossy.jpg", levels(255)),
        ("palette.bmp", levels(255).convert("P")),
        ("red.png", levels([128, 0, 0])),
        ("deep.png", levels(65535, dtype=np.uint16)),
        ("deep_ones.tif", levels(1, dtype=np.uint16)),
        ("erased.png", levels([90, 90, 90, 0], [200, 90, 90, 255])),
        ("painted_layer.png", levels([0, 0, 0, 255], [0, 0, 0, 0])),
        ("opaque.png", levels([255, 255, 255, 255], [0, 0, 0, 255])),
        ("finer.png", levels(255).resize((192, 144), Image.Resampling.NEAREST)),
    ],
)
def test_masks_read_alike_however_they_were_saved(tmp_path, name, image):
    image.save(tmp_path / name)
    assert torch.equal(read_mask(tmp_path / name, MASK.shape), MASK)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (levels(0), "is empty"),
        (Image.fromarray(np.arange(48 * 64, dtype=np.uint16).reshape(48, 64).astype(np.uint8) % 4), "near-black"),
        (levels(255).resize((128, 48)), "128 x 48, but its photo is 64 x 48"),
        (levels(255).resize((32, 24)), "32 x 24, but"),
        (levels(255).resize((68, 51)), "68 x 51, but"),
    ],
)
def test_an_unusable_mask_is_refused(tmp_path, image, message):
    image.save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=message):
        read_mask(tmp_path / "mask.png", MASK.shape)


def test_a_photo_is_read_upright(tmp_path):
    exif = Image.Exif()
    exif[0x0112] = 6
    levels(255).rotate(90, expand=True).save(tmp_path / "phone.png", exif=exif)
    assert torch.equal(read_photo(tmp_path / "phone.png").pixels[..., 0] > 0, MASK)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"notes"])
def test_a_broken_file_is_named(tmp_path, damage):
    file = tmp_path / "photo.png"
    Photo(speckle((64, 64))).image().save(file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=r"photo\.png cannot be read"):
        read_photo(file)


def test_a_photo_past_the_limit_is_refused(tmp_path):
    Image.new("1", (photos.MAX_PIXELS // 10_000 + 1, 10_000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="120 megapixels"):
        read_photo(tmp_path / "huge.png")


def test_a_folder_gives_its_photos_by_name(tmp_path):
    with pytest.raises(InputError, match="no photos"):
        list_photos(tmp_path)
    for name in ("b.JPG", "a.png", "._a.png", "Thumbs.db"):
        (tmp_path / name).touch()
    assert [file.name for file in list_photos(tmp_path)] == ["a.png", "b.JPG"]


@given(
    masks(), seeds, st.sampled_from([((), np.uint8), ((3,), np.uint8), ((4,), np.uint8), ((), np.uint16)]), st.text()
)
def test_what_is_written_reads_back_exactly(label, seed, kind, name):
    channels, dtype = kind
    stored = np.random.default_rng(seed).integers(np.iinfo(dtype).max + 1, size=(*label.shape, *channels), dtype=dtype)
    with tempfile.TemporaryDirectory() as scratch:
        folder = Path(scratch)
        Image.fromarray(stored).save(folder / "good.png")
        writer = DatasetWriter(folder)
        writer.add(12, read_photo(folder / "good.png"), label, {"defect": name})
        writer.close()
        (line,) = (folder / "manifest.jsonl").read_text(encoding="utf-8").splitlines()
        files = {"image": "images/00012.png", "mask": "masks/00012.png"}
        assert json.loads(line) == {"format_version": 1, "index": 12, "defect": name, **files}
        assert np.array_equal(Image.open(folder / files["image"]), stored)
        assert np.array_equal(Image.open(folder / files["mask"]), label.numpy() * np.uint8(255))
        assert (folder / "contact_sheet.png").is_file()


def test_a_colour_profile_is_kept(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    levels([9, 99, 199]).save(tmp_path / "good.jpg", icc_profile=profile)
    DatasetWriter(tmp_path).add(0, read_photo(tmp_path / "good.jpg"), MASK, {})
    assert Image.open(tmp_path / "images/00000.png").info["icc_profile"] == profile
