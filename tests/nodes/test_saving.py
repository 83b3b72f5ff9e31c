"""Save Dataset adds to its folder, and keeps each sample on the side of the photo that it came from."""

import shutil

import pytest
import torch
import yaml
from comfy_server import RELEASE_0_3_0
from graph import execute
from jobs import contents
from pycocotools.coco import COCO
from shapes import box, speckle

from flawsmith import nodes
from flawsmith.core.data import manifest
from flawsmith.core.data.discarding import discard
from flawsmith.core.errors import InputError

SIZE = 48, 64
GOOD = torch.stack([speckle(SIZE, seed) for seed in range(4)])
LABEL = box(SIZE, 10, 20, 9, 12)[None].float()


def save(drawn_on, good=GOOD, level=0.0, **inputs):
    images = torch.where(LABEL[..., None] > 0, level, GOOD[drawn_on])
    return execute(nodes.SaveDataset, images=images, labels=LABEL, good_photos=good, **inputs)[0]


def listed(folder, *keys):
    return [tuple(line[key] for key in keys) for line in manifest.lines(folder)]


@pytest.fixture
def saved(host_folders):
    return host_folders[1] / "flawsmith" / "saved"


@pytest.mark.parametrize("format", ["yolo", "coco", "plain", "mvtec"])
def test_later_runs_add_samples_types_and_photos_and_move_nothing(saved, format):
    save([0, 1], GOOD[:2], format=format)
    before = {name: content for name, content in contents(saved).items() if "0000" in str(name)}
    assert save([0, 1], GOOD[:2]).startswith("Added 0 of 2 samples.")
    save([1], GOOD[:2].flip(0), level=0.1)
    assert (
        save([1, 3], GOOD[[1, 3]], defect="stain")
        == "Added 2 of 2 samples. The dataset holds 5 samples and 3 good photos."
    )
    assert sorted(listed(saved, "defect", "index", "split")) == [
        *[("crack", 0, "train"), ("crack", 1, "val"), ("crack", 2, "val")],
        *[("stain", 0, "val"), ("stain", 1, "train")],
    ]
    assert len(before) >= 6
    assert before.items() <= contents(saved).items()
    if format == "yolo":
        assert yaml.safe_load((saved / "data.yaml").read_text())["names"] == {0: "crack", 1: "stain"}
        assert (saved / "labels" / "val" / "stain_00000.txt").read_text().startswith("1 ")
    if format == "coco":
        val = COCO(saved / "annotations" / "instances_val.json")
        assert sorted(val.cats[one["category_id"]]["name"] for one in val.anns.values()) == ["crack", "crack", "stain"]


def test_a_deleted_sample_is_restored_and_a_discarded_one_is_not(saved):
    save([0, 1, 2])
    discard(saved, "crack", 0)
    (saved / "images" / "00002.png").unlink()
    assert save([0, 1, 2]).startswith("Added 1 of 3")
    assert listed(saved, "index") == [(1,), (2,)]


def test_a_folder_from_release_0_3_0_is_added_to_with_no_sample_twice(saved):
    save([0, 1])
    settings = manifest.settings(saved)
    del settings["sample_digests"]
    for record in settings["good"]:
        del record["origin"]
    (saved / manifest.SETTINGS).write_bytes(manifest.encode(settings))
    assert save([1, 2]).startswith("Added 1 of 2")
    assert listed(saved, "index", "good") == [(number, f"good photo {number + 1}") for number in range(3)]


def test_a_dataset_that_lacks_its_validation_side_says_so(saved):
    assert "validation side is still empty" in save([0], GOOD[:1], format="yolo")
    assert "still empty" not in save([1], GOOD[1:2])


def test_another_folder_or_format_is_refused_before_anything_is_sampled(host_folders, saved):
    shutil.copytree(RELEASE_0_3_0 / "datasets" / "plain", host_folders[1] / "generated")
    (host_folders[1] / "mine" / "images").mkdir(parents=True)
    save([0], format="coco")
    assert nodes.SaveDataset.validate_inputs("flawsmith/saved", "coco") is True
    for folder, message in [
        ("generated", "Generate Dataset"),
        ("mine", "already holds"),
        ("flawsmith/saved", "was coco"),
    ]:
        assert message in nodes.SaveDataset.validate_inputs(folder, "plain")


def test_a_sample_on_a_moved_photo_stays_on_that_photos_side(host_folders, saved):
    photo, mask, good = execute(nodes.SamplePhotos)
    inputs = execute(nodes.LoadDefectSet)[0]
    for seed in range(4):
        moved = execute(nodes.AugmentPhotos, defect_set=inputs, rotate=180.0, shift=0.05, seed=seed)[1]
        real = {"defect_photo": photo, "defect_mask": mask, "method": "paste", "count": 1}
        images, labels, _ = execute(nodes.SynthesizeDefects, **real, good_photos=moved)
        execute(nodes.SaveDataset, images=images, labels=labels, good_photos=good)
        assert listed(saved, "good")[-1] == (f"good photo {seed + 1}",)
    execute(nodes.SaveDataset, images=images, labels=labels, good_photos=moved, defect="stain")
    sides = {}
    for record in manifest.settings(saved)["good"]:
        assert sides.setdefault(record["origin"], record["split"]) == record["split"]
    assert (len(sides), len(manifest.settings(saved)["good"])) == (4, 5)
    with pytest.raises(InputError, match="cannot be traced"):  # as after another pack's node
        execute(nodes.SaveDataset, images=images.clone(), labels=labels, good_photos=good)
