"""From a user's labelled dataset to the same dataset with more defects in it."""

import json
import shutil
from collections import Counter

import labelled_sets as sets
import numpy as np
import pytest
import torch
import yaml
from jobs import contents
from labelled_sets import NAMES, PHOTOS, SIZE, disc, generate, save_photo, save_text, yolo_counts
from PIL import Image
from pycocotools.coco import COCO

import flawsmith
from flawsmith.core.cli import main
from flawsmith.core.data import manifest
from flawsmith.core.data.checking import checked
from flawsmith.core.data.discarding import discard
from flawsmith.core.data.export import Export
from flawsmith.core.data.folders import find_set
from flawsmith.core.data.labels import Label
from flawsmith.core.data.masks import mask_png
from flawsmith.core.data.photos import read_photo
from flawsmith.core.data.sharing import shareable_files
from flawsmith.core.data.stored_labels import read_line
from flawsmith.core.errors import InputError
from flawsmith.core.methods.paste import Paste
from flawsmith.core.pipeline.dataset_job import DatasetJob, open_dataset
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.pipeline.remake import StoredSample
from flawsmith.core.placement import references


@pytest.fixture
def out(tmp_path):
    return tmp_path / "out"


def stem(line):
    return line["good"].rpartition("/")[2][0]


def with_good_folder(root):
    for number in range(3):
        save_photo(root / f"good/g{number}.jpg", [])
    return root


@pytest.mark.parametrize("polygons", [False, True])
def test_a_yolo_dataset_comes_back_with_its_photos_labels_classes_and_split(tmp_path, out, polygons):
    root = sets.ultralytics(tmp_path / "set", polygons)
    lines = generate(root, out, count=4)
    assert yaml.safe_load((out / "data.yaml").read_text())["names"] == dict(enumerate(NAMES))
    for file in [*root.glob("images/*/*"), *root.glob("labels/*/*")]:
        assert (out / file.relative_to(root)).read_bytes() == file.read_bytes()
    assert [file.name for file in (out / "images/val").iterdir()] == ["v.jpg"]
    assert not (out / "inputs").exists()
    for line in lines:
        assert "v.jpg" not in line["good"] + line["reference"]
        *carried, new = (out / line["image"].replace("images", "labels")).with_suffix(".txt").read_text().splitlines()
        assert carried == sets.yolo_text(PHOTOS[stem(line)][1], polygons).splitlines()
        assert (int(new[0]), len(new.split()) > 5) == (NAMES.index(line["defect"]), polygons)

        photo, _, labels = read_line(out, line)
        change = np.abs(photo.array.astype(int) - read_photo(root / line["good"]).array).mean(2)
        assert change[labels[-1].mask().numpy()].mean() > 25
        assert all(change[label.box].mean() < 1.5 for label in labels[:-1])
        assert photo.jpeg.tables == read_photo(root / line["good"]).jpeg.tables


@pytest.mark.parametrize("kind", ["polygons", "runs", "boxes"])
def test_a_coco_dataset_comes_back_with_every_real_annotation_unchanged(tmp_path, out, kind):
    root = sets.coco(tmp_path / "set", kind)
    lines = generate(root, out)

    def annotations(coco):
        return {
            image["file_name"]: [
                {key: value for key, value in one.items() if key not in ("id", "image_id")}
                for one in coco.imgToAnns[number]
            ]
            for number, image in coco.imgs.items()
        }

    for side in ("val", "train"):
        before, after = (
            COCO(root / f"annotations/instances_{side}2024.json"),
            COCO(out / f"annotations/instances_{side}.json"),
        )
        assert after.cats == before.cats
        assert annotations(before).items() <= annotations(after).items()
    for line in lines:
        *carried, new = annotations(after)[line["image"].rpartition("/")[2]]
        assert carried == annotations(before)[f"{stem(line)}.jpg"]
        assert (after.cats[new["category_id"]]["name"], bool(new["segmentation"])) == (line["defect"], kind != "boxes")
    assert (out / "data.yaml").exists() == (kind == "boxes")


@pytest.mark.parametrize(("format", "images"), [("auto", "auto"), ("coco", "png"), ("plain", "auto")])
def test_boxes_are_outlined_only_when_used_and_every_sample_is_remade(tmp_path, out, format, images, monkeypatch):
    outlined = []
    reader = references._label_reader

    def counting(real, label, find):
        return reader(real, label, lambda *arguments: outlined.append(label) or find(*arguments))

    monkeypatch.setattr(references, "_label_reader", counting)
    lines = generate(sets.voc(tmp_path / "set"), out, count=1, format=format, images=images)
    assert len(outlined) == 2
    shutil.rmtree(tmp_path / "set")
    for line in lines:
        assert line["image"].endswith(".png" if images == "png" else ".jpg")
        top, left, bottom, right = line["reference_box"]
        outline, truth = Label.from_record(line["reference_outline"]).mask(), disc((left, top, right, bottom))
        assert (outline & truth).sum() / (outline | truth).sum() > 0.85
        stored = StoredSample.of(out, line["defect"], line["index"])
        assert stored.difference(stored.remake(None)) == ""
    Image.new("RGB", SIZE[::-1]).save(out / line["image"])
    assert "differs" in stored.difference(stored.remake(None))


def test_a_labelme_rectangle_pastes_and_labels_the_defect_inside_it(tmp_path, out):
    save_photo(with_good_folder(tmp_path / "set") / "c.png")
    shape = {"label": "pit", "shape_type": "rectangle", "points": [[84, 4], [112, 30]]}
    save_text(tmp_path / "set/c.json", json.dumps({"shapes": [shape]}))
    lines = generate(tmp_path / "set", out, size_variety=1.0)
    area = disc(PHOTOS["c"][1][0][1]).sum()
    for line in [*lines, *manifest.lines(out, manifest.REAL)]:
        assert 0.6 < read_line(out, line)[1]["pit"].sum() / area < 1.5
    generate(tmp_path / "set", tmp_path / "boxes", format="yolo")
    assert (tmp_path / "boxes/labels/train/c.txt").read_text() == "0 0.765625 0.177083 0.218750 0.270833\n"


@pytest.mark.parametrize("write", [sets.voc, sets.class_masks])
def test_labels_move_with_an_augmented_photo(tmp_path, out, write):
    lines = generate(write(tmp_path / "set"), out, count=3, flip_horizontal=True, shift=0.2, rotate=20.0)
    for line in lines:
        photo, masks, _ = read_line(out, line)
        stands_out = (photo.pixels().mean(2) - photo.pixels().median()).abs() > 0.2
        assert (stands_out & ~torch.stack(list(masks.values())).any(0)).sum() < 12


def test_a_set_with_no_split_is_given_one_that_made_no_sample(tmp_path, out):
    root = sets.voc(tmp_path / "set")
    shutil.rmtree(root / "ImageSets")
    shutil.copy(root / "JPEGImages/a.jpg", root / "JPEGImages/a copy.jpg")
    shutil.copy(root / "Annotations/a.xml", root / "Annotations/a copy.xml")
    lines = generate(root, out, count=6)
    sides = {line["reference"]: line for line in manifest.lines(out, manifest.REAL)}
    held = {name for name, line in sides.items() if line["split"] == "val"}
    assert {label["type"] for name in held for label in sides[name]["labels"]} == {"pit", "stain"}
    assert not held & {name for line in lines for name in (line["good"], line["reference"])}
    assert sides["JPEGImages/a.jpg"]["split"] == sides["JPEGImages/a copy.jpg"]["split"]


def test_a_validation_side_with_no_defect_is_given_some(tmp_path, out):
    root = sets.voc(tmp_path / "set")
    save_text(root / "ImageSets/Main/val.txt", "e")
    generate(root, out, count=1)
    held = {line["reference"]: line["defect"] for line in manifest.lines(out, manifest.REAL) if line["split"] == "val"}
    assert "JPEGImages/e.jpg" in held
    assert any(held.values())


def test_photos_of_one_name_and_a_test_side_all_arrive(tmp_path, out):
    root = sets.roboflow(tmp_path / "set")
    shutil.copytree(root / "valid", root / "test")
    lines = generate(root, out, count=1)
    assert yaml.safe_load((out / "data.yaml").read_text())["test"] == "images/test"
    assert len(list(out.glob("images/*/*"))) == len(list(out.glob("labels/*/*"))) == 7 + len(lines)


@pytest.mark.parametrize(("balance", "expected"), [(True, 4), (9, 9)])
def test_balancing_brings_every_class_to_one_count(tmp_path, out, balance, expected):
    generate(with_good_folder(sets.roboflow(tmp_path / "set")), out, balance=balance)
    assert yolo_counts(out) == {0: expected, 2: expected}


def test_balancing_on_labelled_photos_counts_the_labels_that_they_bring(tmp_path, out, capsys):
    root = sets.roboflow(tmp_path / "set")
    command = ["generate", "--method=paste", "--outline=threshold", f"--dataset={root}", f"--out={out}", "--balance"]
    assert main([*command, "12"]) == 0
    counts = yolo_counts(out)
    assert all(12 <= count <= 14 for count in counts.values())
    assert f"pit {counts[0]} (was 4), stain {counts[2]} (was 2)" in capsys.readouterr().out
    before = contents(out)
    assert (main([*command, "12"]), main([*command, "2"]), contents(out)) == (0, 1, before)


@pytest.mark.parametrize(("write", "format"), [(sets.roboflow, "auto"), (sets.class_masks, "yolo")])
def test_lost_and_emptied_files_are_restored(tmp_path, out, write, format):
    root = with_good_folder(write(tmp_path / "set"))
    generate(root, out, format=format)
    before = contents(out)
    for number, file in enumerate(sorted([*out.glob("labels/*/*"), *out.glob("images/*/*")])):
        if number % 3 == 0:
            file.unlink()
        elif number % 3 == 1:
            file.write_bytes(b"")
    generate(root, out, format=format)
    assert contents(out) == before


def test_a_discarded_sample_leaves_the_export_and_another_takes_its_place(tmp_path, out):
    root = sets.coco(tmp_path / "set")
    first, *_ = generate(root, out)
    discard(out, first["defect"], first["index"])
    name = first["image"].rpartition("/")[2].partition(".")[0]
    assert not any(name in str(file) or name.encode() in content for file, content in contents(out).items())
    assert sorted((line["defect"], line["index"]) for line in generate(root, out)) == [
        ("pit", 1),
        ("pit", 2),
        ("stain", 0),
        ("stain", 1),
    ]
    with pytest.raises(InputError, match="no sample 7"):
        discard(out, "pit", 7)


@pytest.mark.parametrize("write", [sets.coco, sets.class_masks])
def test_what_is_shared_shows_no_real_defect(tmp_path, out, write):
    lines = generate(with_good_folder(write(tmp_path / "set")), out)
    files = dict(shareable_files(out))
    hidden = {"contact_sheet.png", *(line["image"] for line in manifest.lines(out, manifest.REAL) if line["defect"])}
    assert {line["image"] for line in lines} <= files.keys()
    assert not hidden & files.keys()
    assert not any(name.startswith("inputs") for name in files)


def test_the_plain_format_lists_each_side(tmp_path, out):
    generate(with_good_folder(sets.class_masks(tmp_path / "set")), out)
    listed = {name: side for side in ("train", "val") for name in (out / f"{side}.txt").read_text().splitlines()}
    records = [*manifest.lines(out), *manifest.lines(out, manifest.REAL), *manifest.settings(out)["good"]]
    assert listed == {record["image"]: record["split"] for record in records}
    assert Counter(listed.values())["val"] > 1


@pytest.mark.parametrize("folder", [".", "train", "train/labels", "good"])
def test_a_job_never_writes_among_its_inputs(tmp_path, folder):
    root = with_good_folder(sets.roboflow(tmp_path / "set"))
    before = contents(root)
    with pytest.raises(InputError, match="holds your own photos"):
        generate(root, root / folder)
    assert contents(root) == before


def test_a_dataset_inside_the_users_folder_is_not_read_as_real(tmp_path):
    root = sets.roboflow(tmp_path)
    assert generate(root, root / "more") == generate(root, root / "more")
    with pytest.raises(InputError, match="Flawsmith generated"):
        find_set(root / "more")


@pytest.mark.parametrize("name", ["good/g1.jpg", "train/images/c.jpg", "valid/images/v.jpg"])
def test_a_photo_that_changes_while_a_job_runs_is_an_error(tmp_path, out, name):
    root = with_good_folder(sets.roboflow(tmp_path / "set"))
    job = Job(checked(find_set(root)), Paste(Paste.defaults()), JobSettings(outline="threshold"))
    running = DatasetJob(open_dataset(out, job, Export()), job)
    shutil.copy(root / "good/g0.jpg", root / name)
    with pytest.raises(InputError, match="changed while the job ran"):
        running.generate(range(4))


def test_a_preview_shows_the_job_and_leaves_the_folder_free_for_it(tmp_path, out):
    root = sets.roboflow(tmp_path / "set")
    said = []
    pictures = flawsmith.preview(dataset=root, out=out, count=50, checkpoint="missing", boost=5.0, log=said.append)
    assert "Read YOLO: 8 boxes" in said[0]
    for file in pictures:
        array = read_photo(file).array
        assert all((array == colour).all(2).any() for colour in ((255, 40, 200), (60, 220, 255)))
    assert [file.name for file in pictures] == ["references.png", "places.png"]
    assert len(generate(root, out)) == 4


def test_a_preview_of_a_large_set_opens_only_a_part_and_says_so(tmp_path, out, monkeypatch):
    root = sets.roboflow(tmp_path / "set")
    whole, part = [], []
    flawsmith.preview(dataset=root, out=out, log=whole.append)
    monkeypatch.setattr("flawsmith.core.pipeline.preview._LARGE", 3)
    monkeypatch.setattr("flawsmith.core.pipeline.preview._OF_A_LARGE_SET", 1)
    assert flawsmith.preview(dataset=root, out=out, log=part.append)[0].exists()
    assert part[0].splitlines()[0] == whole[0].splitlines()[0]
    assert "The set is large" in part[0]
    assert "The set is large" not in whole[0]
    assert part[0].splitlines()[-1] != whole[0].splitlines()[-1]


def test_with_enough_references_the_two_sides_share_none(tmp_path, out):
    root = with_good_folder(tmp_path / "set")
    for number in range(6):
        save_photo(root / f"pit/{number}.png", PHOTOS["c"][1])
        (root / f"pit/{number}_mask.png").write_bytes(mask_png(disc(PHOTOS["c"][1][0][1])))
    lines = generate(root, out, count=12)
    records = [*lines, *manifest.lines(out, manifest.REAL)]
    used = {side: {line["reference"] for line in records if line["split"] == side} for side in ("train", "val")}
    assert used == {"train": {f"pit/{number}.png" for number in range(5)}, "val": {"pit/5.png"}}
    assert "none is left to evaluate on" in find_set(root).summary()
    for line in lines[:2]:
        stored = StoredSample.of(out, "pit", line["index"])
        assert stored.difference(stored.remake(None)) == ""


def test_boxes_round_nothing_are_passed_over_and_the_others_share_their_turns(tmp_path, out):
    root = with_good_folder(sets.roboflow(tmp_path / "set"))
    empty = [("pit", (left, top, left + 12, top + 12)) for left in range(4, 110, 18) for top in (6, 40, 74)]
    save_text(root / "train/labels/e.txt", sets.yolo_text(empty))
    lines = generate(root, out, types="pit", count=16, check=False)
    used = Counter((line["reference"][-5], *line["reference_box"]) for line in lines)
    assert {key[0] for key in used} == set("abc")
    assert max(used.values()) <= 8
