"""Nothing but the defect tells a sample from a good image: neither JPEG's blocks, nor the softness of a moved photo."""

import io
from contextlib import closing
from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st
from PIL import ExifTags, Image
from scipy import ndimage
from shapes import box, masks, seeds, speckle

from flawsmith.core.data import manifest, memory
from flawsmith.core.data.augment import Augmentation, Move
from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import good_photos
from flawsmith.core.data.jpeg import Jpeg
from flawsmith.core.data.photos import Photo, decode_photo, is_grey, read_photo
from flawsmith.core.data.recompress import recompressed
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.data.stored import stored_set
from flawsmith.core.data.writer import DatasetWriter, Export

SIZE = 203, 237
LABEL = box(SIZE, 60, 70, 90, 90)


def texture(size, seed, channels=3):
    noise = np.random.default_rng(seed).normal(size=(*size, channels))
    return (128 + 90 * ndimage.gaussian_filter(noise, (2, 2, 0))).clip(0, 255).astype(np.uint8)


def jpeg_file(array, orientation=1, **options):
    exif, file = Image.Exif(), io.BytesIO()
    exif[ExifTags.Base.Orientation] = orientation
    Image.fromarray(array.squeeze()).save(file, "JPEG", exif=exif, **{"quality": 40} | options)
    return io.BytesIO(file.getvalue())


def as_jpeg(array, **options):
    return decode_photo(jpeg_file(array, **options), "photo")


def redrawn(move, label):
    """A moved JPEG photo, and a copy whose label holds the same texture without blocks, as a model would draw it."""
    good, clean = move.photo(as_jpeg(texture(SIZE, 0))), move.photo(Photo(texture(SIZE, 0)))
    return good, replace(good, array=np.where(label[..., None], clean.array, good.array))


def blockiness(array, region):
    """The mean step across the edges of an 8 px grid, over the mean step elsewhere. It is 1 if there are no blocks."""
    steps = np.abs(np.diff(array.astype(float).mean(2), axis=1))
    inside = ndimage.binary_erosion(region, iterations=4)[:, :-1]
    on_edge = np.arange(steps.shape[1]) % 8 == 7
    return steps[inside & on_edge].mean() / steps[inside & ~on_edge].mean()


def sharpness(array):
    return np.abs(ndimage.laplace(array.astype(float).mean(2))).mean()


@given(masks(sides=(24, 90)), seeds, st.integers(1, 8), st.sampled_from([None, 0, 1, 2]), st.integers(20, 98))
def test_a_label_gets_what_saving_the_whole_file_again_would_give_it(label, seed, orientation, subsampling, quality):
    options = {"orientation": orientation, "subsampling": subsampling or 0, "quality": quality}
    before, after = (texture(label.shape, one, 1 if subsampling is None else 3) for one in (seed, seed + 1))
    in_file = np.where(label[..., None], after, as_jpeg(before, **options | {"orientation": 1}).array)

    def upright(array):
        exif, file = Image.Exif(), io.BytesIO()
        exif[ExifTags.Base.Orientation] = orientation
        Image.fromarray(array.squeeze()).save(file, "PNG", exif=exif)
        return decode_photo(file, "photo").array

    changed = replace(as_jpeg(before, **options), array=upright(in_file))
    marked = upright(label.numpy())[..., 0] > 0
    result = recompressed(changed, torch.from_numpy(marked)).array
    assert np.array_equal(result[marked], as_jpeg(in_file, **options).array[marked])
    assert np.array_equal(result[~marked], changed.array[~marked])
    assert Jpeg.from_record(changed.jpeg.record()) == changed.jpeg


@pytest.mark.parametrize(
    "move",
    [
        Move(),
        Move(flip_horizontal=True),
        Move(flip_vertical=True, down=0.05, right=-0.09),
        Move(degrees=15.0),
        Move(flip_horizontal=True, degrees=-131.0, right=0.04),
    ],
)
def test_a_label_is_as_blocky_as_the_photo_was_there_however_that_is_moved(move):
    label = move.mask(LABEL)
    good, changed = redrawn(move, label)
    xs, ys = np.meshgrid(np.arange(SIZE[1]), np.arange(SIZE[0]))
    x, y = move._matrix(*SIZE).numpy() @ np.stack([xs.ravel(), ys.ravel(), np.ones(xs.size)])

    def blocks(photo):
        moved_back = ndimage.map_coordinates(photo.array.mean(2), [y, x]).reshape(*SIZE, 1)
        return blockiness(moved_back, LABEL.numpy())

    assert blocks(changed) < 1.1 < 1.4 < blocks(good)
    assert blocks(recompressed(changed, label)) == pytest.approx(blocks(good), rel=0.08)


def test_what_mirroring_brings_into_the_frame_has_its_own_grid():
    shift = 100
    label = box(SIZE, 40, 10, 120, 200)
    good, changed = redrawn(Move(right=shift / SIZE[1]), label)
    result = recompressed(changed, label)
    for side in (slice(shift, None), slice(shift, None, -1)):
        region = label.numpy()[:, side]
        expected = blockiness(good.array[:, side], region)
        assert blockiness(result.array[:, side], region) == pytest.approx(expected, rel=0.08)


@given(masks(sides=(24, 60)), seeds)
def test_a_moved_photo_changes_only_in_its_label_and_stays_grey(label, seed):
    augmentation = Augmentation(flip_horizontal=True, flip_vertical=True, shift=0.5, rotate=180 * (seed % 2))
    grey = texture(label.shape, seed, 1).repeat(3, axis=2)
    photo = augmentation.draw(np.random.default_rng(seed)).photo(as_jpeg(grey))
    photo.array[label.numpy()] //= 2
    result = recompressed(photo, label)
    assert np.array_equal(result.array[~label], photo.array[~label])
    assert is_grey(result.pixels())


def test_a_lossless_photo_is_left_alone():
    photo = decode_photo(io.BytesIO(Photo(texture(SIZE, 0)).png()), "photo")
    assert recompressed(photo, LABEL) is photo


@pytest.mark.parametrize("damage", [{"tables": ["1 2"]}, {"tables": []}, {"subsampling": "x"}, {"placement": [0] * 6}])
def test_a_damaged_record_is_refused(damage):
    with pytest.raises(ValueError, match="JPEG"):
        Jpeg.from_record(as_jpeg(texture(SIZE, 0)).jpeg.record() | damage)


def write(folder, good, augmentation):
    """Each sample is its good photo, moved, with nothing drawn on it."""
    writer = DatasetWriter(folder, checked(DefectSet({"dent": []}, good)), Export(format="yolo"), "nut", augmentation)
    with closing(writer):
        for number, photo in enumerate(writer.inputs.good):
            moved = augmentation.draw(np.random.default_rng([1, number])).photo(photo.read())
            writer.add(writer.encoder.encode("dent", number, number, moved, {"dent": box(moved.size, 5, 5, 4, 4)}, {}))


def test_good_images_are_as_soft_as_the_samples_of_a_job_that_rotates(tmp_path):
    good = memory.good_photos([speckle((64, 64), seed) for seed in range(10)], Photo.of)
    write(tmp_path, good, Augmentation(rotate=15))
    samples = {tmp_path / line["image"] for line in manifest.lines(tmp_path)}
    others = set((tmp_path / "images").rglob("*.png")) - samples
    of_samples, of_good = ([sharpness(read_photo(file).array) for file in files] for files in (samples, others))
    assert len(of_good) == 10
    assert np.mean(of_good) == pytest.approx(np.mean(of_samples), rel=0.03)
    assert max(of_good) < 0.95 * min(sharpness(photo.read().array) for photo in good)


@pytest.mark.parametrize("augmentation", [Augmentation(), Augmentation(flip_vertical=True), Augmentation(rotate=9)])
def test_a_dataset_gives_back_its_good_photos_unmoved_and_with_their_compression(tmp_path, augmentation):
    for number in range(4):
        file = jpeg_file(texture((40, 51), number), orientation=3 + number, quality=30 + number)
        (tmp_path / f"{number}.jpg").write_bytes(file.getvalue())
    good, out = good_photos(tmp_path), tmp_path / "out"
    write(out, good, augmentation)
    for given_photo, kept in zip(good, stored_set(out, manifest.settings(out)).good, strict=True):
        assert np.array_equal(kept.read().array, given_photo.read().array)
        assert kept.read().jpeg == given_photo.read().jpeg
