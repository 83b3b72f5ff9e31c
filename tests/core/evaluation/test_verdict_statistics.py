"""The verdict, on simulated detectors whose true skill is known."""

import math
from collections import Counter

import numpy as np
import pytest

from flawsmith.core.evaluation.curves import Counts
from flawsmith.core.evaluation.findings import Findings
from flawsmith.core.evaluation.scores import Scores
from flawsmith.core.evaluation.trials import Trial
from flawsmith.core.evaluation.verdict import BETTER, FEWEST_PHOTOS, TOO_CLOSE, WORSE, difference

LEVELS = np.linspace(8, -4, 24)


def bell(centre):
    heights = np.exp(-((LEVELS - centre) ** 2) / 2)
    return heights / heights.sum()


def detectors(rng, skill, *, photos=20, seeds=3, by_seed=0.1, by_photo=0.5):
    """A detector lifts each defect's scores by its skill, by its seed's luck, and by how well it suits that photo."""
    suits = rng.normal(0, by_photo, photos)
    return [
        Counts.of([(50 * bell(skill + luck + suit), 2000 * bell(0), 50) for suit in suits])
        for luck in rng.normal(0, by_seed, seeds)
    ]


def verdicts(first, second, runs=100, **noise):
    rng = np.random.default_rng(0)
    return Counter(
        difference(detectors(rng, first, **noise), detectors(rng, second, **noise)).verdict for _ in range(runs)
    )


@pytest.mark.parametrize(
    "noise", [{"by_seed": 0.3, "by_photo": 0}, {"by_seed": 0, "by_photo": 0.7}, {"photos": FEWEST_PHOTOS}]
)
def test_equals_are_seldom_told_apart_whatever_the_luck_lies_in(noise):
    assert verdicts(2.5, 2.5, **noise)[TOO_CLOSE] >= 91


def test_a_real_difference_is_found_with_its_sign():
    assert verdicts(3.2, 2.2, runs=20)[BETTER] >= 19
    assert verdicts(2.2, 3.2, runs=20)[WORSE] >= 19


@pytest.mark.parametrize("little", [{"photos": FEWEST_PHOTOS - 1}, {"seeds": 1}])
def test_there_is_no_verdict_on_too_little(little):
    rng = np.random.default_rng(0)
    change = difference(detectors(rng, 5, **little), detectors(rng, 0, **little))
    assert (change.gain > 80, change.margin, change.verdict) == (True, math.inf, TOO_CLOSE)


def test_the_margin_widens_with_fewer_photos_and_with_more_rivals():
    def margin(photos, rivals):
        rng = np.random.default_rng(0)
        return difference(*(detectors(rng, 2.5, photos=photos, by_seed=0.01) for _ in range(2)), rivals).margin

    assert margin(200, 1) < margin(10, 1) < margin(10, 6)


def test_a_sure_but_tiny_gain_is_no_verdict():
    ours, theirs = (detectors(np.random.default_rng(0), skill, by_seed=0, by_photo=0) for skill in (2.51, 2.5))
    change = difference(ours, theirs)
    assert (change.gain > 0, change.verdict) == (True, TOO_CLOSE)


def trial(name, *skills, chip=2.5):
    """Its detectors have these skills on dents, which are most of what there is to find."""
    rng = np.random.default_rng(list(name.encode()))
    dents = [detectors(rng, skill, seeds=1, by_seed=0.02, by_photo=0.2)[0] for skill in skills]
    pairs = zip(dents, detectors(rng, chip), strict=True)
    return Trial(name, 1, [Scores(dent, {}, {"dent": dent, "chip": chips}, 0, []) for dent, chips in pairs])


def test_a_type_whose_verdict_differs_is_named():
    findings = Findings([trial("paste", 2.5, 2.6, 2.4, chip=4)], trial("real", 2.5, 2.5, 2.5), 1, None, None)
    assert findings.verdict == TOO_CLOSE
    assert findings.exceptions().startswith("On chip alone, paste is better (+")
    assert "dent" not in findings.exceptions()


def test_a_sure_gain_wins_over_a_higher_mean_that_may_be_luck():
    steady, erratic = trial("steady", 3, 3, 3), trial("erratic", 6, 6, 2)
    findings = Findings([erratic, steady], trial("real", 2.5, 2.5, 2.5), 1, None, None)
    assert findings.ranking[:2] == [erratic, steady]
    assert (findings.leader, findings.verdict) == (steady, BETTER)
