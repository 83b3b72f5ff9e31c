"""Reading YOLO, COCO, VOC and class masks as their tools save them."""

import json
import shutil
from functools import partial

import labelled_sets as sets
import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from labelled_sets import PHOTOS, SIZE, disc, save_photo, save_text
from PIL import Image, ImageFilter

from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set
from flawsmith.core.data.labels import Label, labels_of, masks_of
from flawsmith.core.data.readers import text
from flawsmith.core.data.readers.options import ReadingOptions
from flawsmith.core.errors import InputError

EXPECTED = {name: (side, sorted(defects)) for name, (side, defects) in PHOTOS.items()}
LAYOUTS = {
    "ultralytics": sets.ultralytics,
    "yolo polygons": partial(sets.ultralytics, polygons=True),
    "roboflow": sets.roboflow,
    "labelimg": sets.labelimg,
    "coco polygons": sets.coco,
    "coco runs": partial(sets.coco, kind="runs"),
    "coco boxes": partial(sets.coco, kind="boxes"),
    "voc": sets.voc,
}


def read(root, **options):
    """Each photo's side and labels, by its stem."""
    own = find_set(root, options=ReadingOptions(**options)).own
    return {
        photo.file.stem: (photo.side, sorted((one.kind, tuple(map(round, one.xyxy))) for one in photo.labels))
        for photo in own.photos
    }


def edit_json(file, change):
    content = json.loads(file.read_text())
    change(content)
    file.write_text(json.dumps(content))


@pytest.mark.parametrize("layout", LAYOUTS)
def test_every_format_gives_the_same_photos_sides_and_labels(tmp_path, layout):
    assert read(LAYOUTS[layout](tmp_path)) == EXPECTED
    inputs = checked(find_set(tmp_path))
    used = [real.file.stem for found in inputs.defects.values() for real in found] + [p.file.stem for p in inputs.good]
    assert set(used) == set("abcde")
    assert "6 photos (5 training, 1 validation), 1 with no defect. By type: pit 5" in inputs.summary()
    real = inputs.defects["stain"][0]
    truth, mask = disc(PHOTOS["a"][1][1][1]), real.read()[1]
    if "polygons" in layout or "runs" in layout:
        assert not real.boxes
        assert (mask & truth).sum() / (mask | truth).sum() > 0.85
    else:
        assert real.boxes == [(slice(50, 66), slice(80, 100))]
    scored = find_set(tmp_path, testing=True)
    assert [real.held_out for real in scored.defects["stain"]] == [False, False, True]


@pytest.mark.parametrize(
    ("values", "mode", "names"),
    [
        ((1, 2), "L", "1=pit,2=stain"),
        ((1, 2), "P", "pit,stain"),
        ((128, 255), "L", "defect_128=pit, 255 = stain"),
        (((255, 0, 0), (0, 255, 0)), "RGB", "ff0000=pit,00ff00=stain"),
        (((1, 1, 1), (2, 2, 2)), "RGB", "pit,stain"),
    ],
)
def test_each_value_of_a_mask_is_a_type(tmp_path, values, mode, names):
    sets.class_masks(tmp_path, values, mode)
    assert read(tmp_path, classes=names) == EXPECTED
    assert len(find_set(tmp_path).defects) == 2


def test_a_list_names_the_values_and_a_void_border_is_no_class(tmp_path):
    sets.class_masks(tmp_path)
    save_text(tmp_path / "class_names.txt", "_background_\npit\nstain\n")
    file = tmp_path / "ann_dir/train/c.png"
    array = np.array(Image.open(file))
    array[40:50, 40:50] = 255
    Image.fromarray(array).save(file)
    assert read(tmp_path) == EXPECTED


def test_soft_edges_and_two_kinds_of_white_are_not_classes(tmp_path):
    mask = disc((10, 10, 40, 40)).numpy().astype(np.uint8)
    masks = [Image.fromarray(mask * white) for white in (1, 254, 255)]
    masks += [masks[2].filter(ImageFilter.GaussianBlur(1)), masks[2].convert("P"), masks[2].convert("RGB").quantize(2)]
    for name, image in zip(PHOTOS, masks, strict=True):
        save_photo(tmp_path / f"{name}.jpg")
        image.save(tmp_path / f"{name}_mask.png")
    (found,) = find_set(tmp_path).defects.values()
    assert all((real.read()[1] ^ torch.from_numpy(mask > 0)).sum() < 10 for real in found)


def test_classes_can_be_named_and_keep_their_numbers(tmp_path):
    sets.labelimg(tmp_path)
    for file in tmp_path.glob("*/classes.txt"):
        file.unlink()
    assert list(find_set(tmp_path).defects) == ["defect_0", "defect_2"]
    assert read(tmp_path, classes="pit,unused,stain") == read(tmp_path, classes="0=pit,2=stain") == EXPECTED
    for names, message in {"pit,stain": "there are 3", "7=pit": "renames no class", "0=x,2=x": "same name"}.items():
        with pytest.raises(InputError, match=message):
            read(tmp_path, classes=names)


def test_roboflows_parent_category_is_no_type_even_with_its_childs_name(tmp_path):
    for file in (sets.coco(tmp_path) / "annotations").iterdir():

        def add_parent(content):
            for category in content["categories"]:
                category["supercategory"] = "pit"
            content["categories"].insert(0, {"id": 0, "name": "pit", "supercategory": "none"})

        edit_json(file, add_parent)
    assert read(tmp_path) == EXPECTED
    assert [one.number for one in find_set(tmp_path).own.classes] == [None, 0, 1, 2]


def test_a_photo_with_no_label_file_is_good_only_where_a_yaml_file_trains_on_it(tmp_path):
    (sets.labelimg(tmp_path) / "train/e.txt").unlink()
    assert "e" not in read(tmp_path)
    assert "train/e.jpg has no usable label file" in find_set(tmp_path).summary()


def test_one_file_in_many_that_uses_an_unnamed_class_is_left_out(tmp_path):
    sets.ultralytics(tmp_path)
    for number in range(20):
        shutil.copy(tmp_path / "images/train/c.jpg", tmp_path / f"images/train/{number}.jpg")
        save_text(tmp_path / f"labels/train/{number}.txt", f"{3 if number == 7 else 0} 0.5 0.5 0.1 0.1")
    assert {"7", "8"} & read(tmp_path).keys() == {"8"}
    assert "7.txt uses a class that has no name" in find_set(tmp_path).summary()


def test_a_copy_of_a_labelled_photo_is_not_good_wherever_it_is_filed(tmp_path):
    save_photo(sets.voc(tmp_path) / "good/g.jpg", [])
    shutil.copy(tmp_path / "JPEGImages/v.jpg", tmp_path / "good/h.jpg")
    assert read(tmp_path) == EXPECTED | {"g": ("train", [])}


def test_a_side_with_no_label_files_at_all_is_not_taken_as_good(tmp_path):
    shutil.rmtree(sets.ultralytics(tmp_path) / "labels/val")
    assert "v" not in read(tmp_path)


def test_a_name_is_the_same_class_however_its_spaces_were_typed(tmp_path):
    for number, file in enumerate(sets.voc(tmp_path).glob("Annotations/*")):
        save_text(file, file.read_text().replace("pit", ["deep pit", "deep\xa0pit", "\n deep  pit "][number % 3]))
    assert list(find_set(tmp_path).defects) == ["deep pit", "stain"]


def test_the_format_with_the_most_photos_is_read_unless_one_is_named(tmp_path):
    sets.voc(tmp_path)
    save_text(tmp_path / "labels/a.txt", "0 0.5 0.5 0.1 0.1")
    assert read(tmp_path) == EXPECTED
    assert "--layout yolo" in find_set(tmp_path).summary()
    assert read(tmp_path, layout="yolo") == {"a": ("train", [("defect_0", (58, 43, 70, 53))])}


def test_the_held_out_folders_can_be_stated(tmp_path):
    (sets.labelimg(tmp_path) / "val").rename(tmp_path / "kept back")
    assert read(tmp_path)["v"][0] == "train"
    assert read(tmp_path, held_out_folders="Kept Back") == EXPECTED


def test_a_layout_that_is_not_understood_is_described(tmp_path):
    save_photo(tmp_path / "photos/a.jpg")
    save_text(tmp_path / "boxes.csv", "a.jpg,1,2,3,4")
    with pytest.raises(InputError, match=r"1 \.csv at its top, 1 \.jpg in photos.*YOLO, COCO"):
        find_set(tmp_path)


@pytest.mark.parametrize("path", ["../outside/{}", "{outside}/{}", "..\\outside\\{}"])
def test_no_label_file_reaches_outside_its_dataset(tmp_path, path):
    secret = save_photo(tmp_path / "outside/secret.jpg", [])
    save_text(tmp_path / "outside/secret.txt", "0 0.5 0.5 0.1 0.1")
    name = path.replace("{outside}", str(secret.parent)).format(secret.name)
    image = {"id": 1, "file_name": name, "height": SIZE[0], "width": SIZE[1]}
    edit_json(sets.coco(tmp_path / "c") / "annotations/instances_train2024.json", lambda it: it["images"].append(image))
    text = (tmp_path / "v" / "Annotations" / "x.xml", f"<annotation><filename>{name}</filename></annotation>")
    sets.voc(tmp_path / "v")
    save_text(*text)
    save_text(sets.roboflow(tmp_path / "y") / "train.txt", name)
    save_text(
        tmp_path / "y/data.yaml",
        json.dumps({"train": [name.rpartition("secret")[0], "train.txt"], "names": sets.NAMES}),
    )
    for folder in "cvy":
        assert read(tmp_path / folder) == EXPECTED


def test_an_xml_file_cannot_pull_in_another_file(tmp_path):
    file = sets.voc(tmp_path) / "Annotations/a.xml"
    entity = f'<!DOCTYPE annotation [<!ENTITY x SYSTEM "{(tmp_path / "ImageSets/Main/val.txt").as_uri()}">]>'
    file.write_text(entity + file.read_text().replace("pit", "&x;"))
    with pytest.raises(InputError, match=r"a\.xml is not a whole Pascal VOC file"):
        find_set(tmp_path)


def test_all_broken_label_files_are_named_together_in_a_line_each(tmp_path):
    sets.labelimg(tmp_path)
    broken = {"a": "0 0.5 0.5 0.1", "b": "9 0.5 0.5 0.1 0.1", "c": "0 64 48 10 10", "d": "0 0,5 0,5 0,1 0,1"}
    for name, line in broken.items():
        save_text(tmp_path / f"train/{name}.txt", line)
    shapes = json.dumps({"shapes": [{"label": "groß"}], "imageData": "A" * 100_000}, ensure_ascii=False)
    (tmp_path / "train/e.json").write_bytes(shapes.encode("cp1252"))
    with pytest.raises(InputError) as error:
        find_set(tmp_path)
    lines = str(error.value).splitlines()
    assert len(lines) == 5
    assert max(map(len, lines)) < 500
    assert all(part in str(error.value) for part in ("e.json is not in UTF-8", "class 9", "from 0 to 1"))


@pytest.mark.parametrize(
    ("change", "message"),
    [
        (lambda content: content["images"][0].update(width=640), "drawn on a photo of 640 x 96"),
        (lambda content: content["annotations"][0].update(category_id=4), "category 4"),
        (lambda content: content["annotations"][0].update(image_id=4), "image 4"),
        (lambda content: content["annotations"][0].update(bbox=[500, 5, 5, 5]), "outside its photo"),
        (lambda content: content["annotations"][0].update(segmentation=[[1e12] * 6]), "far outside"),
        (lambda content: content["categories"][0].update(name="dent"), "same categories"),
        (lambda content: content["images"][1].update(id=40), "same id"),
    ],
)
def test_a_coco_file_that_contradicts_itself_is_refused(tmp_path, change, message):
    edit_json(sets.coco(tmp_path) / "annotations/instances_train2024.json", change)
    with pytest.raises(InputError, match=message):
        find_set(tmp_path)


@pytest.mark.parametrize("length", [-40, 0])
def test_a_cut_off_coco_file_is_not_passed_over(tmp_path, length):
    file = sets.coco(tmp_path) / "annotations/instances_val2024.json"
    file.write_text(file.read_text()[:length])
    with pytest.raises(InputError, match="instances_val2024"):
        find_set(tmp_path)


def test_a_label_file_past_the_limit_is_refused_unread(tmp_path):
    with (sets.coco(tmp_path) / "annotations/instances_val2024.json").open("r+b") as file:
        file.truncate(text.MAX_BYTES + 1)
    with pytest.raises(InputError, match="over the limit of 500 MB"):
        find_set(tmp_path)


def test_boxes_drawn_before_the_exif_rotation_are_turned_with_the_photo(tmp_path):
    file = sets.voc(tmp_path) / "JPEGImages/c.jpg"
    exif = Image.Exif()
    exif[0x0112] = 6
    Image.open(file).save(file, exif=exif)
    assert read(tmp_path)["c"] == ("train", [("pit", (72, 90, 86, 106))])


@given(st.integers(0, 2**32), st.integers(1, 24), st.integers(1, 24))
def test_labels_give_back_their_mask_after_being_stored(seed, height, width):
    mask = torch.from_numpy(np.random.default_rng(seed).random((height, width)) < 0.1)
    stored = json.loads(json.dumps([label.record() for label in labels_of({"x": mask})]))
    drawn = masks_of(map(Label.from_record, stored))
    assert torch.equal(drawn.get("x", torch.zeros_like(mask)), mask)
