"""What folders and names are taken to mean, and how a user overrides that."""

import os
import subprocess
import sys

import labelled_sets as sets
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from labelled_sets import SIZE, disc, save_photo
from PIL import Image
from shapes import box, speckle

from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set, good_photos
from flawsmith.core.data.masks import mask_png, read_region
from flawsmith.core.data.naming import is_portable, slug
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.readers.options import ReadingOptions
from flawsmith.core.errors import InputError

PIT = 10, 10, 30, 30


def lay_out(root, flawed, others=()):
    for number, name in enumerate([*flawed, *others]):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Photo.of(speckle(SIZE, number) - 0.3 * disc(PIT)[..., None] * (name in flawed)).image().save(root / name)
    for name in flawed:
        (root / name.replace(".png", "_mask.png")).write_bytes(mask_png(disc(PIT)))
    return root


def found(root, **options):
    inputs = checked(find_set(root, options=ReadingOptions(**options)))
    return list(inputs.defects), [photo.name for photo in inputs.good if not photo.labels]


@pytest.mark.parametrize(
    "reject",
    [
        "N.OK/x.png",
        "N-OK/x.png",
        "maybe ok/x.png",
        "not_good/x.png",
        "nicht ok/x.png",
        "crack/focus_ok_2.png",
        "bad/light_ok.png",
        "light_normal/crack/x.png",
        "light_normal/dent/x.png",
        "normal/crack/x.png",
    ],
)
def test_an_unlabelled_reject_is_not_taken_as_good(tmp_path, reject):
    good = ["0_OK/2026-03-01/a.png", "good/morning/a.png"]
    lay_out(tmp_path, ["crack/a.png"], [*good, reject])
    assert found(tmp_path) == (["crack"], good)
    summary = find_set(tmp_path).summary()
    assert "Taken as good: 0_OK/, good/." in summary
    assert f"Left out: {reject}" in summary


def test_the_good_folders_can_be_stated(tmp_path):
    lay_out(tmp_path, ["crack/a.png"], ["Gutteile/a.png", "ok/a.png"])
    assert found(tmp_path, good_folders="gutteile")[1] == ["Gutteile/a.png"]
    assert found(tmp_path, good_folders="none")[1] == []


@pytest.mark.parametrize("pattern", ["{}/2026-03-01", "{}/batch 7", "{}/cam_a/20260301", "line2/{}", "images/{}/001"])
def test_a_date_or_a_batch_names_no_type(tmp_path, pattern):
    lay_out(tmp_path, [f"{pattern.format(kind)}/a.png" for kind in ("crack", "dent")], ["good/a.png"])
    assert found(tmp_path)[0] == ["crack", "dent"]


def test_the_folder_that_names_the_type_can_be_stated(tmp_path):
    lay_out(tmp_path, ["crack/Anna/a.png", "dent/Anna/a.png"], ["good/a.png"])
    assert found(tmp_path, type_level=1)[0] == ["crack", "dent"]


def test_masks_of_a_validation_side_are_no_references_if_the_training_side_has_any(tmp_path):
    lay_out(tmp_path, ["train/cut/a.png", "val/cut/a.png"], ["train/good/a.png", "val/good/a.png"])
    inputs = checked(find_set(tmp_path))
    assert [photo.name for photo in (*inputs.defects["cut"], *inputs.good)] == ["train/cut/a.png", "train/good/a.png"]


def test_a_type_called_label_is_explained_and_can_be_read(tmp_path):
    lay_out(tmp_path, ["label/a.png"], ["good/a.png"])
    with pytest.raises(InputError, match="'label' is taken to hold masks"):
        find_set(tmp_path)
    assert found(tmp_path, mask_folders="none") == (["label"], ["good/a.png"])


@pytest.mark.skipif(sys.platform != "linux", reason="other file systems refuse such a name")
def test_a_name_that_is_not_utf_8_gets_a_plain_message(tmp_path):
    lay_out(tmp_path, [os.fsdecode(b"gro\xdf/a.png")], ["good/a.png"])
    with pytest.raises(InputError, match=r"gro./a\.png is not in UTF-8"):
        find_set(tmp_path)


def test_odd_files_among_the_good_photos_are_named(tmp_path):
    lay_out(tmp_path / "set", ["crack/a.png"])
    save_photo(tmp_path / "good/g.png", [])
    (tmp_path / "good/x.heic").touch()
    (tmp_path / "good/d0_mask (1).png").write_bytes(mask_png(disc(PIT)))
    inputs = find_set(tmp_path / "set", good=tmp_path / "good")
    assert [photo.name for photo in inputs.good] == ["g.png"]
    assert all(name in inputs.summary() for name in ("x.heic", "d0_mask (1).png"))
    with pytest.raises(InputError, match="format that cannot be read"):
        good_photos(tmp_path / "good/x.heic")[0].read()


def test_ctrl_c_while_the_command_starts_gets_a_plain_message():
    script = """import sys
class Interrupt:
    def find_spec(self, name, *_):
        if name == "torch":
            raise KeyboardInterrupt
sys.meta_path.insert(0, Interrupt())
from flawsmith.core.cli import main
sys.exit(main(["demo"]))"""
    result = subprocess.run([sys.executable, "-c", script], capture_output=True, text=True, cwd=sys.prefix)
    assert (result.returncode, result.stderr[:19]) == (130, "flawsmith: stopped.")


@pytest.mark.parametrize(("peaks", "white"), [((4000, 4000, 4000), 4095), ((60000, 3000, 60000), 65535)])
def test_sixteen_bit_photos_share_one_scale_despite_a_hot_pixel_or_a_dark_photo(tmp_path, peaks, white):
    (tmp_path / "good").mkdir()
    for number, (name, peak) in enumerate(zip(("a.png", "good/b.png", "good/c.png"), peaks, strict=True)):
        array = (speckle(SIZE, number)[..., 0].numpy() * peak).astype(np.uint16)
        array[5, 5] = 5000 if number == 1 else array[5, 5]
        Image.fromarray(array).save(tmp_path / name)
    (tmp_path / "a_mask.png").write_bytes(mask_png(disc(PIT)))
    inputs = checked(find_set(tmp_path))
    assert {inputs.defects["defect"][0].read()[0].white, *(photo.read().white for photo in inputs.good)} == {white}


@pytest.mark.parametrize("painted", [box(SIZE, 6, 8, 84, 110), box(SIZE, 0, 0, 96, 90), box(SIZE, 20, 20, 30, 30)])
@pytest.mark.parametrize("tool", ["a red layer", "a black layer", "the mask editor"])
def test_a_painted_region_is_the_painted_part_however_large(tmp_path, painted, tool):
    colours = {"a red layer": torch.tensor([1.0, 0, 0]) * painted[..., None], "a black layer": torch.zeros(*SIZE, 3)}
    alpha = painted if tool in colours else ~painted
    pixels = torch.cat([colours.get(tool, speckle(SIZE)), alpha[..., None].float()], dim=2)
    (tmp_path / "region.png").write_bytes(Photo.of(pixels).png())
    assert torch.equal(read_region(tmp_path / "region.png"), painted)


@pytest.mark.parametrize("write", [sets.class_masks, sets.ultralytics])
def test_good_photos_with_labels_next_to_their_folder_keep_them(tmp_path, write):
    lay_out(tmp_path / "set", ["crack/z.png"])
    (folder,) = write(tmp_path / "x").glob("im*/train")
    inputs = checked(find_set(tmp_path / "set", good=folder))
    counts = {photo.file.stem: len(photo.labels) for photo in inputs.good}
    assert counts == {name: len(defects) for name, (side, defects) in sets.PHOTOS.items() if side == "train"}
    assert [photo.name for photo in good_photos(folder)] == ["e.jpg"]
    lines = sets.generate(tmp_path / "set", tmp_path / "out", good=folder, count=4)
    assert all(len(line["labels"]) == 1 + counts[line["good"][0]] for line in lines)


@given(st.one_of(st.text(), st.sampled_from(["aux", "CON", "com1", " nul."])))
def test_any_name_becomes_one_that_windows_allows(name):
    assert is_portable(slug(name))
    assert slug(name).casefold() not in ("aux", "con", "com1", "nul")
