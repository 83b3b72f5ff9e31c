"""The lift benchmark."""

from dataclasses import replace

import plates
import pytest

from flawsmith.core.comparison.config import ComparisonConfig
from flawsmith.core.progress import Progress
from flawsmith.tools.benchmarks import arms, lift


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    return plates.in_mvtec_layout(tmp_path_factory.mktemp("sets") / "plate")


def test_the_arms_share_their_masks_and_the_halves_share_no_photo(real, tmp_path):
    report, tune = (lift.halved(real, half) for half in lift.HALVES)
    inputs, budget = report.training, arms.Budget(2, 0, 0)

    def made(arm, count):
        return arms.recipe_of(arm, budget).make(inputs, None, ComparisonConfig(count=count), tmp_path, Progress())[0]

    noise, best = (made(arm, 2).samples for arm in ("perlin", "best"))
    for noisy, drawn in zip(noise, best, strict=True):
        assert noisy.label[drawn.label].all()
    assert len(arms.augmented(inputs, 2)) == len(arms.copy_pasted(inputs, 2)) == len(best) == 4
    assert len(made("perlin", 8).real) == 2 * 2
    first, second = ({one.name for one in half.holdout.photos} for half in (report, tune))
    assert (len(first | second), first & second) == (8 + 3, set())


@pytest.mark.slow
def test_a_trial_learns_from_its_arm_and_caches_its_samples(real, cache):
    setting = lift.LiftConfig(arms.Budget(3, 0, 0), "sandbox", "report", seeds=1, steps=40)
    (trained,), (untrained,) = (lift.trial(real, "best", replace(setting, steps=steps)) for steps in (40, 1))
    assert trained > max(80, untrained + 20)
    assert len(list(cache.glob("lift-*/recipes/*"))) == 1


@pytest.mark.parametrize("arm", ["real_only", "perlin"])
def test_an_arm_with_no_method_of_ours_scores_the_same_again(real, arm):
    setting = lift.LiftConfig(arms.Budget(1, 0, 0), "sandbox", "tune", seeds=1, steps=1)
    assert lift.trial(real, arm, setting) == lift.trial(real, arm, setting)


def test_the_ablations_arms_switch_dae_and_ago():
    jobs = [arms.method_of(arm, arms.Budget(1, 7, 0)).config for arm in arms.ABLATION]
    assert [(job.boost > 1, job.temperature < 1, job.ago_steps) for job in jobs] == [
        (dae, dae, steps) for steps in (0, 7) for dae in (False, True)
    ]
