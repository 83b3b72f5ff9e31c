"""Datasets on disk: what every format promises, and COCO through its own reader."""

import os
import tempfile
from pathlib import Path

import numpy as np
import pytest
import torch
import yaml
from exports import LABELS, SIZE, TYPES, write
from graph import execute
from hypothesis import given, settings
from hypothesis import strategies as st
from PIL import Image, ImageCms, ImageDraw
from pycocotools import mask as coco_mask
from pycocotools.coco import COCO
from pycocotools.cocoeval import COCOeval
from scipy import ndimage
from shapes import masks, seeds, speckle

from flawsmith.core.data import manifest
from flawsmith.core.data.folders import find_set, good_photos
from flawsmith.core.data.formats import FORMATS
from flawsmith.core.data.instances import instances
from flawsmith.core.data.split import splits
from flawsmith.core.errors import InputError
from flawsmith.nodes import SaveDataset


def pixels(file):
    return np.asarray(Image.open(file))


@pytest.mark.parametrize("format", FORMATS)
def test_every_format_holds_its_labels_and_good_photos_and_leaks_none_across_the_split(tmp_path, format):
    samples = write(tmp_path, format)
    good = manifest.settings(tmp_path)["good"]
    sides = {side: [pixels(tmp_path / p["image"]) for p in good if p["split"] == side] for side in ("train", "val")}
    assert (len(samples), len(sides["train"]), len(sides["val"])) == (10, 4, 2)
    for line in manifest.lines(tmp_path):
        label, image = samples[tmp_path / line["image"]][1].numpy(), pixels(tmp_path / line["image"])
        assert np.array_equal(pixels(tmp_path / line["mask"]), label * np.uint8(255))
        on = [side for side, photos in sides.items() if any((photo == image)[~label].all() for photo in photos)]
        assert on == [line["split"]]
        assert (
            format == "plain"
            or {"train": "/train/", "val": "/test/" if format == "mvtec" else "/val/"}[on[0]] in line["image"]
        )
    assert not any(part == ".." for file in samples for part in file.parts)


@given(st.lists(st.sampled_from("abcdefghijklmnopqrstuvwxyz"), min_size=1, max_size=60), st.floats(0.05, 0.9))
def test_copies_of_a_photo_share_a_side_and_the_share_is_kept(digests, share):
    sides = dict(zip(digests, splits(digests, share), strict=True))
    assert [sides[digest] for digest in digests] == splits(digests, share)
    assert abs(list(sides.values()).count("val") - share * len(sides)) <= 1
    assert len(set(sides.values())) == min(len(sides), 2)


def test_pycocotools_reads_the_labels_exactly_and_scores_them_perfect(tmp_path):
    samples = write(tmp_path, "coco")
    for split in ("train", "val"):
        coco = COCO(tmp_path / "annotations" / f"instances_{split}.json")
        assert {image["file_name"] for image in coco.imgs.values()} == set(os.listdir(tmp_path / "images" / split))  # noqa: PTH208
        for number, image in coco.imgs.items():
            kind, label = samples.get(tmp_path / "images" / split / image["file_name"], (None, LABELS[0] & False))
            found = coco.imgToAnns[number]
            assert np.array_equal(sum(map(coco.annToMask, found), np.zeros(SIZE)), label)
            for one in found:
                assert coco.cats[one["category_id"]]["name"] == kind
                assert coco_mask.toBbox(coco.annToRLE(one)).tolist() == one["bbox"]
        guesses = [{**one, "segmentation": coco.annToRLE(one), "score": 1} for one in coco.anns.values()]
        scores = COCOeval(coco, coco.loadRes(guesses))
        scores.evaluate(), scores.accumulate(), scores.summarize()
        assert scores.stats[0] == pytest.approx(1)


@given(masks(), masks(), st.booleans())
def test_runs_and_polygons_hold_any_label(first, second, speckled):
    label = first.clone()
    label[: second.shape[0], : second.shape[1]] ^= second[: label.shape[0], : label.shape[1]]
    label = label[:80, :80] & (speckle(label[:80, :80].shape, spread=1)[..., 0] > 0.2 * speckled)
    total = np.zeros(label.shape, int)
    for found in instances(label):
        own = coco_mask.decode(coco_mask.frPyObjects({"size": found.size, "counts": found.runs()}, *found.size)) > 0
        total += own
        image = Image.new("1", label.shape[::-1])
        ImageDraw.Draw(image).polygon(found.polygon().astype(int).ravel().tolist(), fill=1, outline=1)
        filled = np.array(image) > 0
        assert len(found.polygon()) >= 3
        assert filled[own].all()
        assert not ndimage.binary_erosion(filled & ~own, np.ones((3, 3))).any()  # bridges are lines
    assert np.array_equal(total, label)


def test_yolos_class_names_stay_text(tmp_path):
    write(tmp_path, "yolo")
    names = {"train": "images/train", "val": "images/val", "names": dict(enumerate(TYPES))}
    assert yaml.safe_load((tmp_path / "data.yaml").read_text()) == names


def test_an_mvtec_export_loads_as_a_set(tmp_path):
    write(tmp_path, "mvtec")
    inputs = find_set(tmp_path / "nut")
    assert ([len(found) for found in inputs.defects.values()], len(inputs.good)) == ([5, 5], 4)


@settings(max_examples=12)
@given(masks(), seeds, st.sampled_from([((), np.uint8), ((3,), np.uint8), ((4,), np.uint8), ((), np.uint16)]))
def test_plain_keeps_a_photos_depth_and_the_others_give_readers_8_bits(label, seed, kind):
    channels, dtype = kind
    with tempfile.TemporaryDirectory() as scratch:
        folder, rng = Path(scratch), np.random.default_rng(seed)
        stored = rng.integers(np.iinfo(dtype).max + 1, size=(2, *label.shape, *channels), dtype=dtype)
        for number, levels in enumerate(stored):
            Image.fromarray(levels).save(folder / f"{number}.png")
        plain, yolo = (
            pixels(min(write(folder / name, name, [label], good_photos(folder)))) for name in ("plain", "yolo")
        )
    assert np.array_equal(plain[~label], stored[0][~label])
    assert np.array_equal(yolo[~label], np.round(stored[0][~label] / (np.iinfo(dtype).max // 255)))


def test_a_colour_profile_is_kept(tmp_path):
    profile = ImageCms.ImageCmsProfile(ImageCms.createProfile("sRGB")).tobytes()
    Image.new("RGB", SIZE[::-1], "teal").save(tmp_path / "good.jpg", icc_profile=profile)
    image = min(write(tmp_path / "out", "plain", LABELS[:1], good_photos(tmp_path)))
    assert Image.open(image).info["icc_profile"] == profile


@pytest.mark.parametrize("types", [["Good"], ["a b", "A_b"]])
def test_types_that_readers_would_confuse_are_refused(types):
    with pytest.raises(InputError, match=r"'good'|share their file names"):
        FORMATS["mvtec"]("nut", types)


def test_save_dataset_finds_each_images_good_photo(host_folders):
    good = torch.stack([speckle(SIZE, seed) for seed in range(3)])
    labels = torch.stack([*LABELS[:3], LABELS[0] & False]).float()
    inputs = {"images": good[[1, 1, 0, 2]] * (1 - labels[..., None]), "labels": labels, "good_photos": good}
    for added in (3, 0):
        (summary,) = execute(SaveDataset, **inputs, folder="set", format="mvtec")
        assert summary == (
            f"Added {added} of 3 samples. The dataset holds 3 samples and 3 good photos. "
            "Left out 1 with an empty label."
        )
    lines = list(manifest.lines(host_folders[1] / "set"))
    assert [line["image"].split("/")[:2] for line in lines] == [["part", "test"]] * 2 + [["train_defects", "images"]]
    with pytest.raises(InputError, match="outside"):
        execute(SaveDataset, **inputs, folder="../set")
