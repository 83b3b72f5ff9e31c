"""The real images that a dataset holds for training, and images that hold several types."""

import json
from collections import Counter
from contextlib import closing

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from jobs import contents
from PIL import Image
from pycocotools.coco import COCO
from scipy import ndimage
from shapes import box, masks, seeds, speckle

from flawsmith.core.data import manifest, memory, sheet
from flawsmith.core.data.augment import Augmentation
from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set
from flawsmith.core.data.formats import FORMATS
from flawsmith.core.data.masks import mask_png, read_mask
from flawsmith.core.data.photos import Photo, read_photo
from flawsmith.core.data.real_defects import real_images
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.data.writer import CONTACT_SHEET, DatasetWriter, Export
from flawsmith.core.errors import InputError
from flawsmith.core.evaluation.evaluate import held_back
from flawsmith.core.evaluation.generated import Generated

SIZE = 48, 64
PIT, CUT, OTHER_PIT = box(SIZE, 4, 4, 6, 6), box(SIZE, 30, 30, 3, 20), box(SIZE, 10, 50, 5, 5)
MOVING = Augmentation(flip_horizontal=True, flip_vertical=True, shift=0.3, rotate=180)


def good(count=2):
    return memory.good_photos([speckle(SIZE, 100 + seed) for seed in range(count)], Photo.of)


def references(count, first_seed=0):
    return memory.real_defects([speckle(SIZE, first_seed + seed) for seed in range(count)], [PIT] * count, Photo.of)


@pytest.fixture
def photos(tmp_path):
    """Photo 0 is filed under both types, and twice as a pit. Photo 1 has only a cut."""
    root = tmp_path / "photos"
    marked = {"pit/a": (0, PIT), "pit/b": (0, OTHER_PIT), "cut/a": (1, CUT), "cut/b": (0, CUT)}
    for name, (seed, mask) in (marked | {f"good/{seed}": (seed, None) for seed in (5, 6)}).items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / f"{name}.png").write_bytes(Photo.of(speckle(SIZE, seed)).png())
        if mask is not None:
            (root / f"{name}_mask.png").write_bytes(mask_png(mask))
    return root


def write(folder, inputs, indexes, format="plain", augmentation=None, record=None, **export):
    """Every third pit also has a cut."""
    writer = DatasetWriter(folder, inputs, Export(format=format, **export), "nut", augmentation)
    with closing(writer):
        for index in indexes:
            number = list(writer.usable)[index % len(writer.usable)]
            labels = {"pit": PIT, "cut": CUT} if index % 3 == 0 else {"pit": PIT}
            writer.add(
                writer.encoder.encode("pit", index, number, writer.inputs.good[number].read(), labels, record or {})
            )
    return writer


@given(st.integers(1, 6), st.integers(0, 60), st.floats(0.05, 0.8))
def test_references_take_turns_until_they_are_their_share(count, samples, share):
    inputs = checked(DefectSet({"pit": references(count), "cut": references(1, 50)}, good()))
    images = list(real_images(inputs, {"pit": samples}, share))
    copies = Counter(image.name for image in images if "pit" in image.labels)
    total = sum(copies.values())
    assert (len(copies), len(images)) == (count, total + 1)
    assert max(copies.values()) - min(copies.values()) <= 1
    assert total == count or (total - 1) / (total - 1 + samples) <= share
    assert share <= (total + 1) / (total + 1 + samples)
    assert not list(real_images(inputs, {"pit": samples}, 0))


@given(masks(sides=(24, 60)), seeds, st.booleans())
def test_a_label_follows_its_defect_even_into_the_mirrored_border(mask, seed, rotate):
    mask[:, -6:] = False
    pixels = speckle(mask.shape, seed, level=0.1) + 0.8 * mask[..., None]
    inputs = checked(DefectSet({"pit": memory.real_defects([pixels], [mask], Photo.of)}, good()))
    for image in real_images(inputs, {"pit": 4}, 0.5, MOVING.changed(shift=0.5, rotate=180 * rotate)):
        brightness, label = image.photo.pixels().mean(2), image.labels["pit"]
        assert label.any()
        assert label[brightness > 0.75].all()
        assert not label[brightness < 0.3].any()


def test_a_photo_carries_all_its_labels_even_those_that_are_no_references(photos):
    inputs = checked(checked(find_set(photos), references=1))
    images = {image.name: image for image in real_images(inputs, {"pit": 8}, 0.2)}
    assert images.keys() == {"cut/a.png", "pit/a.png"}
    assert torch.equal(images["pit/a.png"].labels["pit"], PIT | OTHER_PIT)
    assert torch.equal(images["pit/a.png"].labels["cut"], CUT)
    assert torch.equal(images["cut/a.png"].label, CUT)


def test_a_photo_that_all_types_share_is_not_repeated_for_each():
    pit, cut = memory.real_defects([speckle(SIZE)] * 2, [PIT, CUT], Photo.of)
    inputs = checked(DefectSet({"pit": [pit], "cut": [cut]}, good()))
    assert len(list(real_images(inputs, {"pit": 20, "cut": 20}, 0.2))) == 5


@pytest.mark.parametrize("broken", [False, True])
def test_a_photo_with_a_type_that_the_dataset_lacks_is_left_out_and_named(photos, broken):
    if broken:
        for name in ("a", "b"):
            (photos / f"pit/{name}_mask.png").write_bytes(mask_png(box((9, 9), 0, 0, 2, 2)))
    inputs = checked(checked(find_set(photos, types=["cut"])))
    assert [image.name for image in real_images(inputs, {}, 0.2)] == ["cut/a.png"]
    assert inputs.notes == ["Not exported for training: cut/b.png also shows pit, which the dataset has no class for."]


def test_a_labelme_file_gives_one_image_with_all_its_types(photos):
    shapes = [{"label": kind, "shape_type": "point", "points": [[x, 20]]} for kind, x in (("pit", 9), ("cut", 40))]
    (photos / "cut/a.json").write_text(json.dumps({"shapes": shapes}))
    images = real_images(checked(find_set(photos)), {}, 0.2)
    assert [sorted(image.labels) for image in images] == [["cut", "pit"]] * 2
    assert not list(real_images(checked(find_set(photos, types=["cut"])), {}, 0.2))


@pytest.mark.parametrize("format", FORMATS)
def test_real_images_are_for_training_only_and_leave_no_trace_of_how_the_job_was_cut(photos, tmp_path, format):
    inputs, whole, cut = checked(find_set(photos)), tmp_path / "whole", tmp_path / "cut"
    writer = write(whole, inputs, range(12), format, MOVING, real_share=0.5)
    real = list(manifest.lines(whole, manifest.REAL))
    assert writer.real_count() == len(real) == (2 if format == "mvtec" else 7)
    assert len(list(manifest.lines(whole))) == 12
    for line in real:
        assert line["split"] == "train"
        assert "/train/" in line["image"] or line["image"].startswith("train_defects/")

    for indexes in (range(9, 20), range(2), range(1, 9)):
        write(cut, inputs, indexes, format, MOVING, real_share=0.5)
    layout = FORMATS[format]("nut", list(inputs.defects))
    for line in list(manifest.lines(cut))[12:]:
        for path in layout.paths(layout.sample("pit", line["index"], line["split"], list(line.get("masks", [])))):
            (cut / path).unlink()
    (cut / real[0]["mask"]).unlink()
    write(cut, inputs, [], format, MOVING, real_share=0.5)
    assert contents(cut) == contents(whole)


def test_a_share_of_0_turns_them_off_and_a_folder_keeps_its_share_and_its_masks(photos, tmp_path):
    inputs = checked(find_set(photos), references=1)
    assert write(tmp_path / "off", inputs, range(2), real_share=0).real_count() == 0
    assert not list((tmp_path / "off").rglob("*real*"))
    with pytest.raises(InputError, match="real_share"):
        write(tmp_path / "off", inputs, range(2))
    write(tmp_path / "on", inputs, range(2))
    (photos / "pit/b_mask.png").write_bytes(mask_png(CUT))
    with pytest.raises(InputError, match="other real defects"):
        write(tmp_path / "on", checked(find_set(photos), references=1), range(2))


@pytest.mark.parametrize(("format", "white"), [("plain", 65535), ("coco", 255)])
def test_a_real_image_has_the_depth_of_its_format(photos, tmp_path, format, white):
    Image.fromarray(np.full(SIZE, 30000, np.uint16)).save(photos / "cut/a.png")
    write(tmp_path / "out", checked(find_set(photos)), range(1), format)
    line = next(manifest.lines(tmp_path / "out", manifest.REAL))
    assert (line["reference"], read_photo(tmp_path / "out" / line["image"]).white) == ("cut/a.png", white)


@pytest.mark.parametrize("format", FORMATS)
def test_each_defect_of_an_image_keeps_its_own_type(photos, tmp_path, format):
    out = tmp_path / "out"
    write(out, checked(find_set(photos)), range(2), format)
    mixed, single = manifest.lines(out)
    _, real = manifest.lines(out, manifest.REAL)
    assert "masks" not in single
    for line, expected in ((mixed, {"cut": CUT, "pit": PIT}), (real, {"cut": CUT, "pit": PIT | OTHER_PIT})):
        assert torch.equal(read_mask(out / line["mask"]), expected["cut"] | expected["pit"])
        assert line["masks"].keys() == expected.keys()
        assert all(torch.equal(read_mask(out / file), expected[kind]) for kind, file in line["masks"].items())
        name = line["image"].rpartition("/")[2]
        if format == "yolo":
            rows = [row.split() for row in (out / "labels/train" / name).with_suffix(".txt").read_text().splitlines()]
            for number, *coordinates in rows:
                x, y = np.array(coordinates[:2], float) * SIZE[::-1]
                assert expected[["cut", "pit"][int(number)]][int(y), int(x)]
            assert len(rows) == sum(ndimage.label(mask)[1] for mask in expected.values())
        if format == "coco":
            coco = COCO(out / "annotations/instances_train.json")
            (number,) = (number for number, image in coco.imgs.items() if image["file_name"] == name)
            for category in coco.cats.values():
                found = coco.loadAnns(coco.getAnnIds(number, category["id"]))
                assert np.array_equal(sum(map(coco.annToMask, found)), expected[category["name"]])
    if format == "mvtec":
        assert {str(file) for file in contents(out / "nut")} == {
            *(f"{side}/good/0000{number}.png" for number, side in enumerate(["train", "test"])),
            *(f"test/pit/0000{index}.png" for index in range(2)),
            *(f"ground_truth/pit/0000{index}_mask.png" for index in range(2)),
        }


def test_a_sample_that_has_lost_a_types_mask_is_made_again(photos, tmp_path):
    writer = write(tmp_path / "out", checked(find_set(photos)), range(2))
    (tmp_path / "out" / next(manifest.lines(tmp_path / "out"))["masks"]["cut"]).unlink()
    assert writer.done() == {("pit", 1)}


@pytest.mark.parametrize("format", ["yolo", "mvtec"])
def test_evaluating_trains_on_real_images_but_neither_scores_them_nor_takes_them_for_samples(photos, tmp_path, format):
    inputs = checked(find_set(photos))
    write(tmp_path / "out", inputs, range(4), format, MOVING)
    made = Generated.read(tmp_path / "out", 256)
    training = made.training()
    assert len(made.real) == 2
    assert set(made.real) <= set(training)
    assert sum(bool(example.defect) for example in training) == 2 + (4 if format == "mvtec" else 2)
    assert [example.name[-5] for example in made.of_one_type()] == ["1", "2"]
    with pytest.raises(InputError, match="none is left to score"):
        held_back(made, inputs, 256)


@pytest.mark.parametrize(("record", "outlines"), [({}, 2), ({"reference_box": [4, 4, 10, 10]}, 1)])
def test_the_sheet_outlines_the_part_of_the_reference_that_was_used(photos, tmp_path, record, outlines):
    (photos / "pit/a_mask.png").write_bytes(mask_png(PIT | box(SIZE, 4, 14, 6, 3)))
    write(
        tmp_path / "out",
        checked(find_set(photos)),
        [1],
        record={"reference": "pit/a.png", "reference_mask": "pit/a_mask.png", **record},
    )
    panel = read_photo(tmp_path / "out" / CONTACT_SHEET).array[:, : sheet._SIDE]
    outline = (panel == sheet._OUTLINE).all(2)
    assert ndimage.label(outline, np.ones((3, 3)))[1] == outlines
    assert outline.mean() < 0.03
