"""Photos and masks, as people really save them."""

import base64
import json

import numpy as np
import pytest
import tifffile
import torch
from PIL import Image, ImageFilter, ImageOps
from shapes import box, speckle

from flawsmith.core.data import photos
from flawsmith.core.data.folders import good_photos, one_defect
from flawsmith.core.data.masks import mask_png, read_mask
from flawsmith.core.data.photos import Photo, read_photo
from flawsmith.core.errors import InputError

MASK = box((48, 64), 10, 20, 12, 9)
PHOTO = Photo.of(speckle(MASK.shape))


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
        ("light_brush.png", levels([90, 90, 90, 170], [200, 90, 90, 255])),
        ("grey_and_alpha.png", levels([0, 255], [0, 0])),
        ("on_grey.png", levels(255, 60)),
        ("floats.tif", levels(1, dtype=np.float32)),
        ("integers.tif", levels(7, dtype=np.int32)),
        ("old.gif", levels(255)),
        ("finer.png", levels(255).resize((192, 144), Image.Resampling.NEAREST)),
    ],
)
def test_masks_read_alike_however_they_were_saved(tmp_path, name, image):
    image.save(tmp_path / name)
    assert torch.equal(read_mask(tmp_path / name, PHOTO), MASK)


@pytest.mark.parametrize(
    ("image", "message"),
    [
        (levels(0), "is empty"),
        (Image.fromarray(np.arange(48 * 64, dtype=np.uint16).reshape(48, 64).astype(np.uint8) % 4), "near-black"),
        (
            Image.fromarray(np.maximum(levels(255), box((48, 64), 30, 2, 9, 9).numpy() * np.uint8(90))),
            "several classes",
        ),
        (Photo.of(speckle(MASK.shape, channels=1, spread=1)).image(), "looks like a photo"),
        (levels(255).resize((128, 48)), "128 x 48, but its photo is 64 x 48"),
        (levels(255).resize((32, 24)), "32 x 24, but"),
        (levels(255).resize((68, 51)), "68 x 51, but"),
    ],
)
def test_an_unusable_mask_is_refused(tmp_path, image, message):
    image.save(tmp_path / "mask.png")
    with pytest.raises(InputError, match=message):
        read_mask(tmp_path / "mask.png", PHOTO)


def test_one_dim_pixel_at_an_edge_is_no_second_class(tmp_path):
    image = levels(255)
    image.putpixel((19, 12), 90)
    image.save(tmp_path / "mask.png")
    assert torch.equal(read_mask(tmp_path / "mask.png"), MASK)


def test_a_soft_brush_is_cut_at_half(tmp_path):
    levels(255).filter(ImageFilter.GaussianBlur(1.5)).save(tmp_path / "soft.png")
    assert (read_mask(tmp_path / "soft.png") ^ MASK).sum() <= 12


@pytest.mark.parametrize("suffix", ["png", "jpg", "tif", "webp"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_a_photo_is_read_as_a_viewer_shows_it(tmp_path, orientation, suffix):
    exif, file, stored = Image.Exif(), tmp_path / f"phone.{suffix}", levels([255] * 3)
    exif[0x0112] = orientation
    stored.save(file, exif=exif, quality=100) if suffix != "tif" else stored.save(file, exif=exif)
    stored.save(tmp_path / "raw.png", exif=exif)
    shown = torch.from_numpy(np.array(ImageOps.exif_transpose(Image.open(tmp_path / "raw.png")))[..., 0] > 0)
    assert torch.equal(read_photo(file).pixels()[..., 0] > 0.5, shown)
    if orientation > 4:  # and a mask from a tool that ignored the turn follows it
        levels(255).save(tmp_path / "mask.png")
        assert torch.equal(read_mask(tmp_path / "mask.png", read_photo(file)), shown)


@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize("white", [4095, 65535])
def test_deep_photos_keep_every_bit_and_look_as_bright(tmp_path, channels, white):
    stored = (speckle(MASK.shape, channels=channels) * white).numpy().astype(np.uint16)
    tifffile.imwrite(tmp_path / "deep.tif", stored.squeeze())
    (tmp_path / "deep.png").write_bytes(read_photo(tmp_path / "deep.tif").png())
    for photo in map(read_photo, tmp_path.iterdir()):
        assert np.array_equal(photo.array, stored)
        assert float(photo.pixels().mean()) == pytest.approx(0.5, abs=0.01)


@pytest.mark.parametrize(("mode", "name"), [("CMYK", "a.tif"), ("P", "a.png"), ("LA", "a.png"), ("L", "a.pgm")])
def test_other_modes_read_as_they_look(tmp_path, mode, name):
    levels([204] * 3, [51] * 3).convert(mode).save(tmp_path / name)
    assert read_photo(tmp_path / name).image().tobytes() == levels([204] * 3, [51] * 3).tobytes()


def test_a_stack_and_an_unknown_range_are_refused(tmp_path):
    levels(9).save(tmp_path / "stack.tif", save_all=True, append_images=[levels(99)])
    levels(300.5, dtype=np.float32).save(tmp_path / "heights.tif")
    levels(9).save(tmp_path / "script.png", "EPS")
    for name, message in (
        ("stack.tif", "several pages"),
        ("heights.tif", "range is unknown"),
        ("script.png", "cannot"),
    ):
        with pytest.raises(InputError, match=message):
            read_photo(tmp_path / name)


@pytest.mark.parametrize("damage", [lambda data: b"", lambda data: data[: len(data) // 2], lambda data: b"notes"])
def test_a_broken_file_is_named(tmp_path, damage):
    file = tmp_path / "photo.png"
    PHOTO.image().save(file)
    file.write_bytes(damage(file.read_bytes()))
    with pytest.raises(InputError, match=r"photo\.png cannot be read"):
        read_photo(file)


@pytest.mark.filterwarnings("ignore::PIL.Image.DecompressionBombWarning")
def test_a_photo_past_the_limit_is_refused(tmp_path):
    Image.new("1", (photos.MAX_PIXELS // 10_000 + 1, 10_000)).save(tmp_path / "huge.png")
    with pytest.raises(InputError, match="120 megapixels"):
        read_photo(tmp_path / "huge.png")
    with pytest.raises(InputError, match="120 megapixels"):
        good_photos(tmp_path)


def labelme(folder, shapes, **changes):
    PHOTO.image().save(folder / "a.png")
    content = {"shapes": [{"label": "dent", **shape} for shape in shapes], "imageHeight": 48, "imageWidth": 64}
    (folder / "a.json").write_text(json.dumps(content | changes), encoding="utf-8-sig")
    return one_defect(folder / "a.png", folder / "a.json").read()[1]


@pytest.mark.parametrize(
    "shape",
    [
        {"points": [[20, 10], [28, 10], [28, 21], [20, 21]]},
        {"shape_type": "rectangle", "points": [[28.2, 21.4], [20, 10]]},
        {
            "shape_type": "mask",
            "points": [[20, 10], [28, 21]],
            "mask": base64.b64encode(mask_png(MASK[10:22, 20:29])).decode(),
        },
    ],
    ids=["polygon", "rectangle from its last corner", "mask"],
)
def test_labelme_shapes(tmp_path, shape):
    assert torch.equal(labelme(tmp_path, [shape]), MASK)


@pytest.mark.parametrize(("kind", "area"), [("circle", 317), ("line", 110), ("point", 2 * 90)])
def test_labelme_shapes_with_no_outline_of_their_own(tmp_path, kind, area):
    found = labelme(tmp_path, [{"shape_type": kind, "points": [[30, 24], [40, 24]]}])
    assert found[24, 32]
    assert int(found.sum()) == pytest.approx(area, rel=0.15)


@pytest.mark.parametrize(
    ("shapes", "changes", "message"),
    [
        ([{"points": [[1, 1], [9, 1], [9, 9]]}], {"imageWidth": 99}, "99 x 48, but its photo is 64 x 48"),
        ([], {}, "no shape"),
        ([{"points": "none"}], {}, "not a whole LabelMe file"),
        ([{"shape_type": "circle", "points": [[1, 1], [1e12, 1]]}], {}, "far outside"),
    ],
)
def test_an_unusable_labelme_file_is_refused(tmp_path, shapes, changes, message):
    with pytest.raises(InputError, match=message):
        labelme(tmp_path, shapes, **changes)
