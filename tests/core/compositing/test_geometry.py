"""Cells, windows and pasting."""

import pytest
import torch
from graph import execute_once
from hypothesis import given
from hypothesis import strategies as st
from scipy import ndimage
from shapes import box, masks, seeds, speckle

from flawsmith.core.compositing.blend import paste_back
from flawsmith.core.compositing.check import refine_mask
from flawsmith.core.compositing.focus import Zoom, window_for, zoom_for
from flawsmith.core.data.photos import is_grey
from flawsmith.core.diffusion.splits import Masks, touched
from flawsmith.core.errors import InputError
from flawsmith.nodes import FocusOnDefect, PasteBack


def window_of(mask, focus=True):
    return window_for(mask, zoom_for(mask, 128, 4, focus=focus))


def pasted(photo, mask, *drawing):
    return refine_mask(photo, paste_back(photo, mask, *drawing), mask)


@given(masks(), st.sampled_from([2, 4, 8]))
def test_a_layers_cells_are_exactly_those_the_mask_touches(mask, factor):
    grid = [-(-side // factor) for side in mask.shape]
    expected = sorted({(row // factor) * grid[1] + column // factor for row, column in mask.nonzero().tolist()})
    split = Masks([mask], mask.shape).split((0,), tuple(grid), mask.device)
    assert split.inside.index[0].tolist() == expected
    assert sorted(expected + split.outside.index[0].tolist()) == list(range(grid[0] * grid[1]))


@given(masks(), st.booleans())
def test_a_window_holds_its_whole_mask_and_squashes_nothing(mask, focus):
    window = window_of(mask, focus)
    assert mask[window.overlap()[0]].sum() == mask.sum()
    assert window.crop_mask(mask).any()
    assert window.crop(speckle(mask.shape)).shape == (*window.zoom.size, 3)
    assert window.height / window.width == pytest.approx(window.zoom.size[0] / window.zoom.size[1], rel=0.05)


@given(masks(), st.booleans())
def test_a_photo_and_its_mask_stay_aligned_in_the_window(mask, focus):
    window = window_of(mask, focus)
    bright = window.crop(mask[..., None].float())[..., 0] > 0.6
    inside = window.crop_mask(torch.ones_like(mask))  # past its edges the photo is mirrored, but not the mask
    assert not (bright & inside & ~torch.from_numpy(ndimage.binary_dilation(window.crop_mask(mask)))).any()


@given(st.integers(8, 90), st.integers(8, 90), st.integers(91, 400), seeds)
def test_a_window_that_is_larger_than_its_photo_has_the_photos_texture_everywhere(height, width, span, seed):
    photo = speckle((height, width), seed, spread=1)
    window = window_for(box((height, width), 2, 2, 3, 3), Zoom((span, span), span))
    seen = window.crop(photo)
    assert torch.allclose(seen[window.overlap()[1]], photo, atol=1e-5)
    for axis in (0, 1):  # in a streak, every line equals the next
        repeats = seen.diff(dim=axis).abs().amax((1 - axis, 2)) < 1e-4
        assert not (repeats[1:] & repeats[:-1]).any()


def test_a_window_stays_on_a_strip_if_its_defect_fits():
    mask = box((256, 4096), 70, 2000, 120, 120)
    window = window_for(mask, zoom_for(mask, 512, 8))
    assert (window.top, window.height, window.width) == (0, 256, 256)


def test_a_tiny_defect_covers_several_cells_at_the_highest_zoom():
    mask = box((2048, 2448), 1000, 2000, 4, 4)
    assert touched(window_for(mask, zoom_for(mask, 512, 8)).crop_mask(mask), (64, 64)).sum() == 4


def test_nearby_masks_share_a_window():
    zoom = Zoom((128, 128), 200)
    windows = {window_for(box((900, 900), 400, left, 20, 20), zoom) for left in range(300, 500)}
    assert [window.left for window in sorted(windows, key=lambda window: window.left)] == [200, 250, 300, 350, 400]


@given(masks(), seeds, st.booleans())
def test_pasting_an_unchanged_window_changes_nothing(mask, seed, focus):
    photo, window = speckle(mask.shape, seed, spread=1), window_of(mask, focus)
    sample = pasted(photo, mask, window, window.crop(photo), window.crop(photo))
    assert torch.equal(sample.pixels, photo)
    assert not sample.label.any()


@given(masks(), seeds, st.sampled_from([1, 3, 4]), st.booleans())
def test_whatever_is_generated_the_label_is_all_that_changes(mask, seed, channels, focus):
    photo, window = speckle(mask.shape, seed, channels), window_of(mask, focus)
    generated = speckle(window.zoom.size, seed, spread=1)
    sample = pasted(photo, mask, window, generated, window.crop(photo))
    assert sample.pixels.shape == photo.shape
    assert torch.equal(sample.pixels[~sample.label], photo[~sample.label])
    assert torch.equal(sample.pixels[..., 3:], photo[..., 3:])
    assert not (sample.label & ~mask).any()
    assert -1e-6 <= sample.pixels.min() <= sample.pixels.max() <= 1 + 1e-6


def test_a_grey_photo_in_rgb_stays_grey():
    mask, photo = box((90, 90), 30, 30, 20, 20), speckle((90, 90), channels=1).repeat(1, 1, 3)
    window = window_of(mask)
    generated = torch.where(window.crop_mask(mask)[..., None], torch.tensor([0.5, 0.1, 0.0]), window.crop(photo))
    sample = pasted(photo, mask, window, generated, window.crop(photo))
    assert is_grey(sample.pixels)
    assert sample.pixels[sample.label].mean() < 0.35


@pytest.mark.parametrize("corner", [(0, 0), (130, 150), (260, 360)])
def test_a_colour_cast_on_the_window_leaves_no_step_and_no_label(corner):
    photo, mask = torch.full((300, 400, 3), 0.5), box((300, 400), *corner, 40, 40)
    drawn, window = box((300, 400), corner[0] + 12, corner[1] + 12, 16, 16), window_of(mask)
    generated = window.crop(photo - 0.3 * drawn[..., None]) + torch.tensor([0.06, -0.04, 0.03])
    sample = pasted(photo, mask, window, generated, window.crop(photo))
    assert sample.label[drawn].all()
    assert not sample.label[~torch.from_numpy(ndimage.binary_dilation(drawn, iterations=4))].any()
    assert sample.pixels[corner[0] + 20, corner[1] + 20].tolist() == pytest.approx([0.2] * 3, abs=0.01)


def test_the_nodes_keep_the_references_zoom_and_ignore_the_vaes_error(sandbox):
    def focus(photo, mask, **inputs):
        return execute_once(
            FocusOnDefect, model=sandbox.model, vae=sandbox.vae, photo=photo, mask=mask.float(), **inputs
        )

    reference = focus(speckle((200, 200))[None], box((200, 200), 90, 90, 14, 14))[2]
    photo, mask = speckle((150, 310), channels=1, spread=0.8).repeat(1, 1, 1, 3), box((150, 310), 5, 260, 30, 30)
    image, window_mask, window = focus(photo, mask, match=reference)
    assert window.window.zoom == reference.window.zoom
    assert (image.shape, window_mask.shape) == ((1, 128, 128, 3), (1, 128, 128))
    inputs = {"photo": photo, "mask": mask.float(), "window": window}
    inputs["generated"] = sandbox.vae.decode(sandbox.vae.encode(image))
    result, label = execute_once(PasteBack, vae=sandbox.vae, **inputs)
    assert torch.equal(result, photo)
    assert not label.any()
    with pytest.raises(InputError, match="Paint a smaller mask"):
        focus(photo, box((150, 310), 0, 0, 100, 100), zoom=2.0)
    assert focus(photo, box((150, 310), 0, 0, 100, 100), match=reference)[2].window.width >= 100
    with pytest.raises(InputError, match=r"200 x 200.*310 x 150"):
        execute_once(PasteBack, **inputs | {"photo": speckle((200, 200))[None]})


@given(masks(), st.booleans())
def test_a_mask_comes_back_from_its_window_nearly_whole_and_in_place(mask, focus):
    window = window_of(mask, focus)
    back = window.uncrop_mask(window.crop_mask(mask))
    assert (back & mask).sum() >= 0.95 * mask.sum()
    assert ndimage.distance_transform_edt(~mask)[back].max() <= 2 + 2 * window.height / window.zoom.size[0]
