"""Samples that share a window: what they cost in counts, and that each is still its own."""

import numpy as np
import pytest
from shapes import box, speckle

from flawsmith.core.comfy import miniature
from flawsmith.core.data import memory
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.methods.o2mag import O2MAG
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.pipeline.pipeline import Pipeline, requests_for, sample_ids
from flawsmith.core.pipeline.tally import Tally
from flawsmith.core.placement.plans import Try
from flawsmith.tools.benchmarks import operations

SIZE = 160, 224  # larger than a window, which spans 128 px
STEPS = 2
# Twenty groups fill at once, so these are the first three samples of one group, and the first two of another.
TWO_GROUPS = sample_ids(["dent"], [0, 1, 20, 21, 40])


@pytest.fixture(scope="module")
def checkpoint():
    return miniature.load()


def job_of(preset="paper", references=2, **settings):
    masks = [box(SIZE, 60, 70, 9 + number, 12) for number in range(references)]
    photos = [speckle(SIZE, number) - 0.3 * mask[..., None] for number, mask in enumerate(masks)]
    good = memory.good_photos([speckle(SIZE, 10 + number) for number in range(3)], Photo.of)
    inputs = DefectSet({"dent": memory.real_defects(photos, masks, Photo.of)}, good)
    method = O2MAG.preset(preset).changed(steps=STEPS, ago_steps=0)
    return Job(inputs, method, JobSettings(check=False).taking(settings))


def planner_of(job, checkpoint):
    generator = Pipeline(job, checkpoint).generator
    return job.planner(framing=generator.framing), generator


@pytest.mark.parametrize("mixes_regions", [False, True], ids=["as on a CPU", "as on a GPU"])
def test_a_window_and_a_reference_are_each_paid_for_once(checkpoint, mixes_regions):
    pipeline = Pipeline(job_of(), checkpoint)
    pipeline.generator.mixes_regions = mixes_regions
    with operations.counting(checkpoint) as counts:
        samples = list(pipeline.samples(TWO_GROUPS))
    windows = references = 2
    assert len(samples) == 5
    assert counts == {
        operations.TARGET: 2 * STEPS * len(samples),
        operations.SIDE: 2 * STEPS * (windows + references),
        operations.WHOLE: STEPS * (windows + references),
        operations.ENCODE: windows + references,
        operations.DECODE: windows + len(samples),
    }


def test_a_follower_is_the_same_without_its_group(checkpoint):
    group = sample_ids(["dent"], [0, 40])
    together = {sample.index: sample for sample in Pipeline(job_of(), checkpoint).samples(group)}
    (alone,) = Pipeline(job_of(), checkpoint).run(group[1:], Tally())
    assert np.array_equal(alone.photo.array, together[40].photo.array)
    assert alone.label.equal(together[40].label)
    assert alone.record == together[40].record


def test_followers_and_their_retries_take_other_places_in_the_leads_window(checkpoint):
    planner, generator = planner_of(job_of(), checkpoint)
    keys = [Try("dent", 0), Try("dent", 20), Try("dent", 20, attempt=1), Try("dent", 140)]
    plans = [planner.plan(key) for key in keys]
    requests = [request for plan in plans for request in requests_for(plan)]
    window = generator.region(requests[0])
    for plan, request in zip(plans, requests, strict=True):
        assert (plan.good, generator.region(request)) == (plans[0].good, window)
        assert plan.mask()[window].sum() == plan.mask().sum() > 0
    assert len({str(request.target.box) for request in requests}) == len(keys)
    assert {request.reference for request in requests} == {0, 1}


def test_a_small_job_is_placed_as_if_nothing_were_shared(checkpoint):
    job = job_of()
    planner, _ = planner_of(job, checkpoint)
    for key in (Try("dent", 0), Try("dent", 19)):
        grouped, free = planner.plan(key), job.planner().plan(key)
        assert grouped.good == free.good
        assert grouped.mask().equal(free.mask())


def test_a_long_job_takes_every_reference_about_as_often(checkpoint):
    planner, _ = planner_of(job_of(references=5), checkpoint)
    uses = np.bincount([planner.first_reference(Try("dent", number)) for number in range(320)])
    assert len(uses) == 5
    assert uses.max() - uses.min() <= 8


def test_shares_keep_a_windows_samples_together(checkpoint):
    wanted = sample_ids(["dent"], range(100))
    shares = Pipeline(job_of(references=5), checkpoint).shares(wanted, 12)
    assert sorted(sample for share in shares for sample in share) == wanted
    assert max(map(len, shares)) <= 15
    assert sum(len({sample.number % 20 for sample in share}) for share in shares) == 20


def test_a_job_that_would_gain_nothing_is_placed_freely():
    assert job_of().shares_windows
    assert not job_of("fast").shares_windows
    assert not job_of(per_window=1).shares_windows
    assert not job_of(flip_horizontal=True).shares_windows
