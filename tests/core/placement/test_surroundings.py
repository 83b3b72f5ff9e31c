"""Defects that are only right in one kind of place, on drawn parts: boards, gears, brushes and textures."""

from dataclasses import replace

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import paste_job, samples_of
from PIL import Image, ImageDraw
from scipy import ndimage
from shapes import box, masks, seeds, speckle

from flawsmith.core.data.instances import instances
from flawsmith.core.data.masks import box_of
from flawsmith.core.data.photos import Photo
from flawsmith.core.errors import InputError
from flawsmith.core.pipeline.pipeline import Pipeline, sample_ids
from flawsmith.core.pipeline.tally import Tally
from flawsmith.core.placement import matching
from flawsmith.core.placement.outline import Warp
from flawsmith.core.placement.pieces import pieces
from flawsmith.core.placement.plans import Try
from flawsmith.core.placement.raster import onto, whole
from flawsmith.core.placement.surroundings import Surroundings, surface_map

SIZE = 240, 240


def drawn(draw, turn=0):
    image = Image.new("L", SIZE[::-1])
    draw(ImageDraw.Draw(image))
    return torch.from_numpy(np.array(image.rotate(turn, Image.Resampling.BILINEAR)) > 127)


def copper(turn):
    """Three tracks 12 px wide and 16 px apart, a wide pad with a hole as wide as a gap, and much bare board."""

    def draw(pen):
        for top in (60, 88, 116):
            pen.rectangle((40, top, 200, top + 11), fill=255)
        pen.rectangle((90, 150, 160, 205), fill=255)
        pen.ellipse((116, 169, 133, 186), fill=0)

    return drawn(draw, turn)


def board(metal):
    return (~metal).float()[..., None]


def touching(metal, label):
    """How many separate pieces of copper lie at a label."""
    return len(set(ndimage.label(metal)[0][ndimage.binary_dilation(label, iterations=2)]) - {0})


BOARD_DEFECTS = {
    "open": (box(SIZE, 60, 100, 12, 8), (1, 2)),
    "short": (box(SIZE, 72, 100, 16, 4), (2, 1)),
    "mousebite": (box(SIZE, 60, 100, 5, 9), (1, 1)),
}


@pytest.mark.parametrize("name", BOARD_DEFECTS)
def test_a_board_defect_is_what_its_name_says_and_has_the_boards_two_tones(name):
    mask, pieces_before_and_after = BOARD_DEFECTS[name]
    good = [copper(turn) for turn in (0, 45, 100)]
    for sample in samples_of(paste_job(board(copper(0) ^ mask), mask, map(board, good)), 9):
        before, after = good[sample.good].numpy(), sample.photo.array[..., 0] == 0
        assert set(np.unique(sample.photo.array)) == {0, 255}
        assert (touching(before, sample.label), touching(after, sample.label)) == pieces_before_and_after
        changed = before != after
        assert (ndimage.binary_dilation(changed) & ~changed & (before == after[changed][0])).any()


def test_a_photo_with_no_such_place_is_skipped_and_named():
    short, _ = BOARD_DEFECTS["short"]
    lone_track = box(SIZE, 100, 0, 12, 240)
    job = paste_job(board(copper(0) ^ short), short, [board(lone_track), board(copper(30))])
    tally = Tally()
    assert [sample.good for sample in Pipeline(job).samples(sample_ids(["flaw"], range(4)), tally)] == [1] * 4
    assert tally.skipped_photos() == {"flaw": ["good photo 1"]}
    assert "Skipped, with no place for 'flaw': good photo 1." in tally.findings(job.settings.check_kind)
    with pytest.raises(InputError, match=r"good photo 1: Nothing in this photo looks like the place"):
        samples_of(paste_job(board(copper(0) ^ short), short, [board(lone_track)]), 1)


def grey(part, tone, backdrop=0.03):
    return torch.where(part, tone, backdrop)[..., None] + speckle(SIZE, channels=1, level=0, spread=0.02)


def test_what_sticks_out_of_a_part_still_does():
    def handle(turn):
        return drawn(lambda pen: pen.rounded_rectangle((95, 30, 145, 210), 20, fill=255), turn)

    bristles = drawn(lambda pen: [pen.line((100, y, 75, y + 6), fill=255, width=2) for y in range(110, 130, 5)])
    reference = torch.where(bristles[..., None], 0.45, grey(handle(0), 0.7))
    for sample in samples_of(paste_job(reference, bristles, [grey(handle(25), 0.7)]), 5):
        outside = sample.label & ~handle(25)
        assert 0.5 < outside.sum() / sample.label.sum() < 0.97
        assert float(sample.photo.pixels()[outside].median()) == pytest.approx(0.45, abs=0.1)


def test_a_worn_tip_on_a_gear_goes_to_the_tips_of_other_teeth():
    def gear(turn):
        rows, columns = np.mgrid[: SIZE[0], : SIZE[1]] - 119.5
        teeth = np.cos(9 * (np.arctan2(rows, columns) + turn)) > 0
        return torch.from_numpy(np.hypot(rows, columns) < np.where(teeth, 100, 75))

    chip = gear(0) & box(SIZE, 100, 210, 40, 12)
    job = paste_job(torch.where(chip[..., None], 0.95, grey(gear(0), 0.55)), chip, [grey(gear(0.2), 0.55)])
    centres = [sample.label.nonzero().float().mean(0) - 119.5 for sample in samples_of(job, 8)]
    # The tips lie at 100. One photo cannot say whether this mark, 10 px deep, replaces a tip or sticks out past it.
    assert all(abs(centre.norm() - 100) < 7 for centre in centres)
    assert len({round(float(9 * (torch.atan2(*centre) + 0.2) / (2 * torch.pi))) for centre in centres}) >= 3


def test_a_faint_mark_does_not_stop_a_scratch_from_going_anywhere_on_a_texture():
    scratch = box(SIZE, 160, 40, 80, 3)
    reference = torch.where(scratch[..., None], 0.8, speckle(SIZE, 1, 1, 0.3))
    reference[20:50, 150:200] += 0.06
    good = [speckle(SIZE, seed, 1, level) for seed, level in enumerate((0.2, 0.4, 0.65))]
    made = samples_of(paste_job(reference, scratch, good), 48)
    assert [sample.good for sample in made] == [0, 1, 2] * 16
    # The scratch is long and may overhang, so a little over half of all places keep it clear of the frame.
    assert sum(not sample.label[8:-8, 8:-8].sum() < sample.label.sum() for sample in made) >= 20


def test_a_bold_random_texture_is_a_place_although_it_recurs_nowhere():
    def granite(seed):
        blobs = ndimage.gaussian_filter(np.random.default_rng(seed).normal(size=SIZE), 2.5)
        return torch.from_numpy(0.55 + 0.15 * blobs / blobs.std()).float().clamp(0.2, 1)[..., None]

    pit = box(SIZE, 100, 100, 22, 26)
    made = samples_of(paste_job(granite(0) * ~pit[..., None], pit, [granite(1), granite(2)], check=False), 4)
    assert len({box_of(sample.label)[0].start for sample in made}) > 2


@settings(max_examples=10)
@given(seeds, st.sampled_from([0, 10, 30]), st.booleans())
def test_a_leak_keeps_running_down(seed, max_turn, in_a_region):
    leak = drawn(lambda pen: pen.polygon([(118, 60), (122, 60), (127, 140), (113, 140)], fill=255))
    region = box(SIZE, 10, 10, 220, 220) if in_a_region else None
    reference = torch.where(leak[..., None], 0.1, speckle(SIZE))
    job = paste_job(reference, leak, [speckle(SIZE, 1)], allowed=region, seed=seed, max_turn=max_turn)
    points = job.planner().plan(Try("flaw", 0)).mask().nonzero().float()
    points -= points.mean(0)
    down, across = torch.linalg.eigh(points.T @ points).eigenvectors[:, 1].abs()
    assert torch.atan2(across, down).rad2deg() <= max_turn + 4  # the bend adds a little
    assert -points[:, 0].min() > points[:, 0].max()  # its thin end is still at the top


def test_separate_defects_of_one_mask_move_apart_and_each_is_used():
    dark, bright = box(SIZE, 30, 30, 10, 10), box(SIZE, 190, 170, 10, 10)
    reference = speckle(SIZE) - 0.35 * dark[..., None] + 0.35 * bright[..., None]
    made = samples_of(paste_job(reference, dark | bright, [speckle(SIZE, 1)]), 4)
    assert [len(list(instances(sample.label))) for sample in made] == [1] * 4
    assert sorted(bool(sample.photo.pixels()[sample.label].mean() > 0.5) for sample in made) == [0, 0, 1, 1]
    assert {tuple(sample.record["reference_box"]) for sample in made} == {(30, 30, 40, 40), (190, 170, 200, 180)}


def test_the_pieces_of_a_crack_stay_together_but_pores_do_not():
    dashes = box(SIZE, 100, 20, 2, 40) | box(SIZE, 104, 76, 2, 45) | box(SIZE, 108, 135, 2, 30)
    pores = torch.stack([box(SIZE, 160, left, 8, 8) for left in range(20, 200, 20)]).any(0)
    slip = box(SIZE, 5, 5, 1, 2)
    assert [int(piece.sum()) for _, piece in pieces(dashes | pores | slip)] == [int(dashes.sum())] + [64] * 9


@given(masks(sides=(60, 60)), masks(sides=(60, 60)))
def test_pieces_share_no_pixel_and_lose_only_crumbs(first, second):
    mask = first | second
    total = sum(onto(piece, place, whole(mask.shape)).int() for place, piece in pieces(mask))
    assert total.max() == 1
    assert not total[~mask].any()
    assert (mask & (total == 0)).sum() < 12


@given(seeds, st.floats(-3, 3))
def test_the_fft_gives_the_cost_that_sampling_gives(seed, angle):
    mask, photo = box((64, 80), 25, 30, 8, 12), Photo.exact(speckle((64, 80), seed, spread=1))
    template = Surroundings(Photo.exact(speckle((64, 80), spread=1)), mask, mask).template(1.0, True)
    surface = surface_map(photo, whole(photo.size), 1.0, colour=True)
    offsets, none = Warp(torch.ones(2), angle=angle).forward(template.points).round()[None], torch.zeros(1, 0, 2)
    everywhere = matching.costs_everywhere(template, surface, offsets, none)
    row, column = seed % 64, seed % 80
    there = matching.costs_at(template, surface, offsets + torch.tensor([row, column]) + 0.5, none, photo.size)
    assert float(everywhere.total[0, row, column]) == pytest.approx(there.total.item(), abs=1e-5)


def test_a_sliver_that_runs_along_the_frame_stays_at_the_frame():
    size = 160, 160
    sliver = box(size, 50, 150, 50, 3)
    plain = [speckle(size, seed, channels=1, level=0.6, spread=0.02) for seed in (0, 1)]
    for sample in samples_of(paste_job(plain[0] - 0.3 * sliver[..., None], sliver, plain[1:]), 6):
        points = sample.label.nonzero()
        assert torch.minimum(points, 159 - points).amin(1).float().mean() < 25


def test_a_long_scratch_along_a_faint_grain_follows_the_grain_of_its_new_photo():
    size = 160, 160

    def brushed(seed):
        streaks = speckle((1, 160), seed, channels=1, level=0, spread=0.09)
        return streaks + speckle(size, seed, channels=1, level=0.5, spread=0.12)

    scratch = box(size, 50, 80, 60, 2)
    job = paste_job(brushed(0) + 0.4 * scratch[..., None], scratch, [brushed(1).transpose(0, 1)])
    for sample in samples_of(job, 6):
        down, across = sample.label.nonzero().float().std(0)
        assert across > 3 * down


def test_a_short_job_draws_on_the_whole_folder_and_keeps_the_splits_in_turn():
    size = 32, 32
    photos = [speckle(size, seed) for seed in range(40)]
    splits = {number: "val" if number % 5 == 1 else "train" for number in range(40)}
    planner = replace(paste_job(photos[0], box(size, 9, 9, 5, 5), photos), photos_in_turn=False).planner(splits)
    order = [planner.good_photo(Try("flaw", number)) for number in range(40)]
    assert sorted(order) == list(splits)
    assert max(order[:10]) > 25
    assert [splits[number] for number in order] == list(splits.values())


def test_a_speck_stays_on_a_mottled_part_although_its_backdrop_is_as_bright_and_smoother():
    part = drawn(lambda pen: pen.ellipse((70, 70, 170, 170), fill=255))

    def nut(seed, mottling):
        surface = torch.tensor([0.86, 0.75, 0.45]) + speckle(SIZE, seed, channels=1, level=0, spread=mottling)
        return torch.where(part[..., None], surface, torch.tensor([0.88, 0.82, 0.2]))

    speck = box(SIZE, 115, 115, 5, 5)
    for sample in samples_of(paste_job(torch.where(speck[..., None], 0.2, nut(0, 0.02)), speck, [nut(1, 0.1)]), 8):
        assert part[sample.label].all()


def test_a_knot_has_a_place_on_cloth_of_another_weave():
    def cloth(period):
        return 0.5 + 0.2 * torch.sin(2 * torch.pi / period * torch.arange(SIZE[1])).expand(SIZE)[..., None]

    knot = box(SIZE, 115, 115, 6, 6)
    made = samples_of(paste_job(torch.where(knot[..., None], 0.05, cloth(6)), knot, [cloth(3.5)]), 3)
    assert [sample.record["rejected"] for sample in made] == [[]] * 3
