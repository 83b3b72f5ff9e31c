"""Finding a defect set in a folder, however it is laid out."""

import base64
import json
import shutil
import zlib
from fractions import Fraction

import pytest
import torch
from graph import execute
from shapes import box, speckle

from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set, good_photos, with_regions
from flawsmith.core.data.masks import mask_png
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.readers import walking
from flawsmith.core.errors import InputError
from flawsmith.nodes import LoadDefectSet, MakeDefectSet

SIZE = 24, 32


def mask_of(name):
    return box(SIZE, 2, 2, 3, 1 + zlib.crc32(name.encode()) % 20)


def lay_out(root, pairs=(), others=()):
    """Every photo differs, and every mask is a function of its photo's name."""
    for name in [*dict(pairs), *others]:
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        Photo.of(speckle(SIZE, zlib.crc32(name.encode()), spread=1)).image().save(root / name)
    for name, mask in dict(pairs).items():
        (root / mask).parent.mkdir(parents=True, exist_ok=True)
        (root / mask).write_bytes(mask_png(mask_of(name)))
    return root


def found(inputs):
    inputs = checked(inputs)
    return {kind: [real.name for real in reals] for kind, reals in inputs.defects.items()}, [
        p.name for p in inputs.good
    ]


@pytest.mark.parametrize(
    ("pairs", "good", "types"),
    [
        (
            {f"test/{t}/{n}.png": f"ground_truth/{t}/{n}_mask.png" for t in ("cut", "hole") for n in (1, 10, 100)},
            ["train/good/1.png"],
            ["cut", "hole"],
        ),
        ({"Crack 1.JPG": "crack 1_MASK.png", "crack 10.bmp": "mask_crack 10.png"}, ["OK/a.png"], ["defect"]),
        ({"dent/images/é.png": "dent/masks/e\u0301.png"}, ["no defects/a.png"], ["dent"]),
        ({"MT_Fray/Imgs/a.jpg": "MT_Fray/Imgs/a.png"}, ["MT_Free/Imgs/b.jpg"], ["MT_Fray"]),
        (
            {"images/cut/a.png": "masks/a.png", "images/not_good/b.png": "masks/b-gt.png"},
            ["x_good.png"],
            ["cut", "not_good"],
        ),
    ],
    ids=["mvtec", "flat", "two folders", "same stem", "masks in one folder"],
)
def test_photos_meet_their_masks_by_name(tmp_path, pairs, good, types):
    lay_out(tmp_path, pairs, [*good, "test/good/1.png", "__MACOSX/good/z.png", "good/._z.png"])
    for name, content in {"Thumbs.db": "", "notes.json": '{"a": 1}', "index.csv": "", "broken.json": "{"}.items():
        (tmp_path / name).write_text(content)
    inputs = checked(find_set(tmp_path))
    assert (list(inputs.defects), [photo.name for photo in inputs.good]) == (types, good)
    reals = [real for reals in inputs.defects.values() for real in reals]
    assert sorted(real.name for real in reals) == sorted(pairs)
    assert all(torch.equal(real.read()[1], mask_of(real.name)) for real in reals)


def test_labelme_labels_are_types_and_a_photo_may_be_embedded(tmp_path):
    lay_out(tmp_path, others=["a.png", "renamed.png", "good/g.png"])
    shapes = [{"label": label, "points": [[x, 2], [x + 4, 2], [x, 9]]} for label, x in (("cut", 1), ("dent ", 20))]
    embedded = base64.b64encode(Photo.of(speckle(SIZE)).png()).decode()
    for name, more in {
        "a": {"imagePath": "old.png"},
        "b": {"imagePath": "..\\renamed.png"},
        "c": {"imageData": embedded},
    }.items():
        (tmp_path / f"{name}.json").write_text(json.dumps({"shapes": shapes[: 1 + (name == "a")], **more}))
    inputs = find_set(tmp_path)
    assert found(inputs)[0] == {"cut": ["a.png", "renamed.png", "c.json"], "dent": ["a.png"]}
    assert not inputs.defects["dent"][0].read()[1][:, :20].any()


def test_nothing_doubtful_is_taken_for_a_good_photo(tmp_path):
    lay_out(
        tmp_path,
        {"cut/a.png": "cut/a_mask.png", "good/marked.png": "good/marked_mask.png"},
        ["cut/b.png", "good/g.png"],
    )
    shutil.copy(tmp_path / "cut/a.png", tmp_path / "good/copy.png")
    lay_out(tmp_path, others=["cut/blank.png", "out/good/train/0.png"])
    (tmp_path / "cut/blank_mask.png").write_bytes(mask_png(mask_of("") & False))
    (tmp_path / "out/flawsmith.json").write_text("{}")
    inputs = checked(find_set(tmp_path))
    assert found(inputs) == ({"cut": ["cut/a.png"]}, ["good/g.png"])
    assert all(name in inputs.summary() for name in ("cut/b.png", "marked.png", "copy.png", "blank_mask.png"))
    assert [photo.name for photo in good_photos(tmp_path / "good")] == ["copy.png", "g.png"]


@pytest.mark.parametrize(
    ("pairs", "others", "message"),
    [
        ({}, ["good/a.png"], "no defect photo with a mask"),
        ({"cut/a.png": "masks/a.png"}, ["dent/a.png", "good/g.png"], "could mark"),
        (
            {f"{p}/test/cut/0.png": f"{p}/ground_truth/cut/0_mask.png" for p in "ab"},
            ["a/train/good/0.png"],
            "several products",
        ),
    ],
)
def test_an_unclear_folder_is_refused(tmp_path, pairs, others, message):
    with pytest.raises(InputError, match=message):
        find_set(lay_out(tmp_path, pairs, others))


def test_all_faults_are_named_at_once(tmp_path):
    lay_out(tmp_path, {"a.png": "a_mask.png", "b.png": "b_mask.png"}, ["good/g.png"])
    (tmp_path / "a_mask.png").write_bytes(mask_png(~mask_of("a")))
    (tmp_path / "b_mask.png").write_bytes(mask_png(mask_of("b")[:, :-2]))
    (tmp_path / "good/h.jpg").write_text("")
    with pytest.raises(InputError, match=r"(?s)a_mask.*Invert.*b_mask.png is 30 x 24.*h\.jpg cannot be read"):
        checked(find_set(tmp_path))


def test_too_many_files_are_refused_before_any_is_read(tmp_path, monkeypatch):
    monkeypatch.setattr(walking, "MAX_FILES", 5)
    for number in range(6):
        (tmp_path / f"{number}.png").touch()
    with pytest.raises(InputError, match="over 5 files"):
        find_set(tmp_path)


def test_allowed_regions_are_matched_by_name(tmp_path):
    regions = {f"good/{n}.png": f".regions/{n}_mask.png" for n in (1, 10, 2)}
    inputs = find_set(lay_out(tmp_path, {"a.png": "a_mask.png", **regions}))
    assert all(torch.equal(p.allowed.read(), mask_of(p.name)) for p in with_regions(inputs, tmp_path / ".regions").good)
    (tmp_path / ".regions/2_mask.png").unlink()
    with pytest.raises(InputError, match=r"no allowed region for good/2\.png"):
        with_regions(inputs, tmp_path / ".regions")


def test_the_nodes_choose_types_and_references_and_take_another_objects_photos(host_folders):
    pairs = {f"nut/{kind}/{n}.png": f"nut/{kind}/{n}_mask.png" for kind in ("cut", "dent") for n in "ab"}
    lay_out(host_folders[0], pairs, ["bolts/x.png"])
    recipe, summary, _ = execute(LoadDefectSet, folder="nut", good_folder="bolts", types="dent", references=1)
    assert found(recipe.inputs) == ({"dent": ["dent/a.png"]}, ["x.png"])
    assert summary == "Read masks: 4 photos. Photos by type: cut 2, dent 2.\nReal defects: dent (1). Good photos: 1."
    assert found(checked(find_set(host_folders[0] / "nut", good=host_folders[0] / "bolts"), Fraction(2, 3)))[0] == {
        kind: [f"{kind}/a.png"] for kind in ("cut", "dent")
    }
    painted = {"defect_photos": speckle(SIZE)[None], "defect_masks": 0.7 * mask_of("a")[None]}
    (recipe,) = execute(MakeDefectSet, **painted, add_to=recipe)
    assert list(recipe.inputs.defects) == ["dent", "crack"]
    assert torch.equal(recipe.inputs.defects["crack"][0].read()[1], mask_of("a"))


@pytest.mark.parametrize("folder", ["../outside", "..\\outside", "{outside}", "link", "set", "."])
def test_no_workflow_reads_outside_the_input_folder(host_folders, tmp_path, folder):
    outside = lay_out(tmp_path / "outside", {"a.png": "a_mask.png"}, ["good/g.png"])
    (host_folders[0] / "link").symlink_to(outside)
    lay_out(host_folders[0] / "set", {"a.png": "a_mask.png"}, ["good/g.png"])
    (host_folders[0] / "set/good/h.png").symlink_to(outside / "good/g.png")
    with pytest.raises(InputError, match=r"outside|link out|names no folder"):
        execute(LoadDefectSet, folder=folder.format(outside=outside))
