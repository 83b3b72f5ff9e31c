"""Copies of a photo are recognised, and other photos of the same fixture are not."""

import io

import numpy as np
import pytest
import torch
from PIL import Image, ImageOps
from scipy import ndimage
from shapes import box

from flawsmith.core.data import folders
from flawsmith.core.data.checking import checked
from flawsmith.core.data.photos import Photo
from flawsmith.core.evaluation import holdout
from flawsmith.core.evaluation.copies import originals
from flawsmith.core.evaluation.examples import Example

SIZE = 192, 256
SPOT = box(SIZE, 60, 70, 12, 9)


def shot(seed, label=None, contrast=-40):
    """One sharp-edged part in a fixture that never moves, so that only the camera's noise and any defect differ."""
    scene = np.full((*SIZE, 3), (60.0, 70, 90))
    scene[30:150, 40:200] = 170, 150, 110
    scene[110:130, 150:230] = 220, 90, 80
    if label is not None:
        scene[label.numpy()] += contrast
    noisy = ndimage.gaussian_filter(scene, (1, 1, 0)) + np.random.default_rng(seed).normal(0, 4, (*SIZE, 1))
    return Image.fromarray(noisy.round().clip(0, 255).astype(np.uint8))


def example(image, label=None, name=""):
    labels = {} if label is None else {"spot": torch.tensor(np.asarray(label))}
    return Example.of(name, Photo(np.atleast_3d(np.array(image))), labels, 256)


def jpeg(image, quality):
    file = io.BytesIO()
    image.save(file, "JPEG", quality=quality)
    return Image.open(file)


RESAVED = {
    "jpeg": lambda image: jpeg(image, 70),
    "alpha": lambda image: image.convert("RGBA"),
    "grey": lambda image: image.convert("L"),
    "grey as RGB": lambda image: image.convert("L").convert("RGB"),
    "green channel": lambda image: image.getchannel("G"),
    "darker": lambda image: image.point(lambda level: 0.8 * level),
}
MOVED = {
    "mirrored": ImageOps.mirror,
    "upside down": ImageOps.flip,
    "turned": lambda image: image.rotate(90, expand=True),
    "halved": lambda image: image.resize((image.width // 2, image.height // 2)),
    "stretched": lambda image: image.resize((640, 640)),
    "halved with no filter": lambda image: image.resize((image.width // 2, image.height // 2), Image.NEAREST),
}


@pytest.mark.parametrize("change", [*RESAVED, *MOVED, "everything"])
@pytest.mark.parametrize("label", [SPOT, None], ids=["defect", "good"])
def test_a_copy_is_traced_to_its_original(change, label):
    image = shot(0, label)
    mask = None if label is None else Image.fromarray(label.numpy())
    sources = [example(shot(1)), example(image, mask), example(shot(2, SPOT.flip(1)), SPOT.flip(1))]
    for name in ("turned", "mirrored", "halved", "grey", "jpeg") if change == "everything" else [change]:
        image = (RESAVED | MOVED)[name](image)
        mask = MOVED[name](mask) if mask and name in MOVED else mask
    copy = example(image, mask)
    # With its noise gone, a good part is as much a copy of any other in the fixture.
    possible = sources[:2] if label is None and change == "everything" else sources[1:2]
    assert originals([copy], sources)[copy] in possible


def test_other_photos_of_the_same_fixture_are_kept():
    elsewhere, larger = box(SIZE, 90, 120, 4, 4), box(SIZE, 55, 70, 25, 20)
    sources = [example(shot(0, SPOT), SPOT), example(shot(1))]
    photos = [example(shot(2)), example(shot(3)), example(shot(4, larger), larger)]
    photos += [example(shot(5, elsewhere, contrast=-6), elsewhere), example(shot(6, SPOT, contrast=60), SPOT)]
    assert originals(photos, sources) == {}


def test_a_sample_of_another_dataset_is_known_by_the_noise_of_its_good_photo():
    good, sample = example(shot(0)), example(shot(0, SPOT), SPOT)
    assert originals([sample], [good]) == {sample: good}


def test_noiseless_boards_that_differ_only_in_their_defects_are_kept():
    def board(label=None):
        copper = torch.zeros(SIZE, dtype=torch.bool)
        copper[:, ::16] = copper[:, 1::16] = copper[::48] = True
        return example(Image.fromarray((copper if label is None else copper ^ label).numpy()).convert("L"), label)

    assert originals([board(box(SIZE, 100, 30, 5, 5)), board(box(SIZE, 20, 99, 5, 5))], [board(), board(SPOT)]) == {}


def test_roboflows_variants_of_a_training_photo_are_copies_however_they_were_changed():
    source = example(shot(0, SPOT), SPOT, "train/images/a_jpg.rf.01.jpg")
    other, variant = (
        example(shot(n).rotate(20 * n), None, f"valid/{name}_jpg.rf.02.jpg") for n, name in enumerate("ba", 1)
    )
    assert originals([variant, other], [source]) == {variant: source}


def test_real_photos_of_one_product_are_told_apart_and_their_copies_are_not(request):
    """Run with --photos DIR, whose folder `sets` holds sets in MVTec's layout."""
    root = request.config.getoption("--photos")
    if not root:
        pytest.skip("needs --photos")
    for folder in sorted((root / "sets").iterdir()):
        photos = holdout.read(checked(folders.find_set(folder, testing=True)), 256)
        assert [photo.name for photo in originals(photos, []) if photo.labels] == []
        assert len(originals(photos, [])) <= 1  # a good part may have been shot twice
        for change in (lambda image: jpeg(image, 75), lambda image: jpeg(image.convert("L"), 90), MOVED["halved"]):
            copies = []
            for photo in photos[::4]:
                image = ImageOps.mirror(change(photo.photo().image()))
                mask = Image.fromarray(photo.label.flip(1).numpy()).resize(image.size) if photo.labels else None
                copies.append(example(image, mask, f"{folder.name}/{photo.name}"))
            traced = originals(copies, photos)
            assert [copy.name for copy in copies if copy not in traced] == []
