"""A pasted defect differs from its surroundings as the real one does, and has its own edge."""

import numpy as np
import pytest
import torch
from hypothesis import given, settings
from hypothesis import strategies as st
from jobs import paste_job, samples_of
from scipy import ndimage
from shapes import box, seeds, speckle

from flawsmith.core.data.instances import instances
from flawsmith.core.errors import InputError

SIZE = 200, 200
RADIUS = torch.from_numpy(np.hypot(*(np.mgrid[: SIZE[0], : SIZE[1]] - 99.5))).float()
EXACT = {"variety_strength": 1, "variety_tint": 0}


def grain(seed):
    return speckle(SIZE, seed, channels=1, level=0, spread=0.02)


@pytest.mark.parametrize("backdrop", [0, 255])
@pytest.mark.parametrize(("part", "expected"), [(110, 150), (80, 110)], ids=["same light", "dimmer"])
def test_a_rim_chip_keeps_its_tone_whatever_the_backdrop(backdrop, part, expected):
    def disc(tone, seed):
        return torch.where(RADIUS < 80, tone, backdrop)[..., None] / 255 + grain(seed)

    chip = (RADIUS < 80) & box(SIZE, 0, 85, 32, 30)
    reference = torch.where(chip[..., None], 150 / 255, disc(110, 0))
    for sample in samples_of(paste_job(reference, chip, [disc(part, 1)], **EXACT), 4):
        assert np.median(sample.photo.array[sample.label]) == pytest.approx(expected, abs=15)


@settings(max_examples=15)
@given(st.floats(0.35, 0.8), seeds)
def test_a_stain_takes_the_same_share_of_the_light_on_any_surface(tone, seed):
    stain = RADIUS < 12
    reference = (0.55 + grain(0)) * (1 - 0.4 * stain[..., None])
    (sample,) = samples_of(paste_job(reference, stain, [tone + grain(1)], seed=seed, **EXACT), 1)
    assert float(sample.photo.pixels()[sample.label].median()) == pytest.approx(0.6 * tone, abs=0.02)


def test_a_soft_spot_in_a_loose_polygon_keeps_its_own_round_edge():
    spot = 0.3 * torch.exp(-((RADIUS / 9) ** 2))[..., None]
    polygon = box(SIZE, 72, 70, 56, 64)
    rough = [speckle(SIZE, seed, channels=1, level=0.6, spread=0.08) for seed in (0, 1)]
    for sample in samples_of(paste_job(rough[0] - spot, polygon, rough[1:], size_variety=1), 4):
        assert len(list(instances(sample.label))) == ndimage.label(sample.label, np.ones((3, 3)))[1] == 1
        points = sample.label.nonzero().float()
        assert 9 < (points - points.mean(0)).norm(dim=1).max() < 21


def test_strength_scales_the_difference_within_its_range_and_leaves_the_label():
    stain, good = RADIUS < 12, 0.6 + grain(1)
    photos = 0.6 + grain(0) - 0.3 * stain[..., None], stain, [good]
    plain, scaled = (
        samples_of(paste_job(*photos, **strength), 6) for strength in ({}, {"min_strength": 0.3, "max_strength": 0.7})
    )
    assert all(torch.equal(one.label, other.label) for one, other in zip(plain, scaled, strict=True))
    changes = [[(good - one.photo.pixels())[one.label].mean() for one in made] for made in (plain, scaled)]
    factors = np.divide(changes[1], changes[0])
    assert 0.29 < factors.min() < factors.max() - 0.1 < 0.61
    with pytest.raises(InputError, match="min_strength is above max_strength"):
        paste_job(*photos, min_strength=2)


@pytest.mark.parametrize(
    ("flaw", "expected"), [([0.1, 0.15, 0.4], 0), ([0.2, 0.7, 0.2], 1)], ids=["own material", "green paint"]
)
def test_on_a_part_of_another_colour_only_its_own_material_changes_hue(flaw, expected):
    blue, red = torch.tensor([0.35, 0.45, 0.8]), torch.tensor([0.8, 0.4, 0.4])
    mark = RADIUS < 12
    reference = torch.where(mark[..., None], torch.tensor(flaw), blue) + grain(0)
    for sample in samples_of(paste_job(reference, mark, [red + grain(1)], **EXACT), 2):
        assert sample.photo.pixels()[sample.label].median(0).values.argmax() == expected
