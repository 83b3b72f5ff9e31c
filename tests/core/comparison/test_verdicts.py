"""Verdicts with the pretrained detector at its defaults. Run with --verdicts, and -s for the figures.

They draw their own washers, unless --photos names a folder whose `sets` holds the set named below.
"""

from dataclasses import replace

import numpy as np
import pytest
import torch

from flawsmith.core.comparison import recipes
from flawsmith.core.comparison.compare import Comparison
from flawsmith.core.comparison.config import ComparisonConfig
from flawsmith.core.comparison.split import split
from flawsmith.core.data import samples
from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set
from flawsmith.core.evaluation import resnet
from flawsmith.core.evaluation.verdict import TOO_CLOSE, WORSE
from flawsmith.core.pipeline.job import JobSettings
from flawsmith.core.progress import Progress

REAL_SET = "deep_pcb"


class Sabotaged(recipes.Recipe):
    """Each sample gets another one's label."""

    def make(self, *arguments):
        dataset, notes = super().make(*arguments)
        made = [dataset.samples[number] for number in np.random.default_rng(0).permutation(len(dataset.samples))]
        shuffled = [replace(one, labels=other.labels) for one, other in zip(made, made[1:] + made[:1], strict=True)]
        return replace(dataset, samples=shuffled), notes


@pytest.fixture
def ranked(request, tmp_path_factory, monkeypatch):
    """The tests share their samples and their baseline."""
    if not request.config.getoption("--verdicts"):
        pytest.skip("needs --verdicts")
    folder = tmp_path_factory.getbasetemp() / "verdicts"
    monkeypatch.setenv("FLAWSMITH_CACHE", str(folder / "cache"))
    photos = request.config.getoption("--photos")
    sides = split(checked(find_set(photos / "sets" / REAL_SET if photos else samples.WASHERS)), 0, 256)

    def rank(names, kind=recipes.Recipe):
        config = ComparisonConfig(recipes=names)
        chosen = [kind(**vars(one)) for one in recipes.chosen(config, JobSettings(), has_model=False)]
        comparison = Comparison(sides, config, folder, None, torch.device("cpu"), Progress())
        report = comparison.report(chosen, lambda recipe: recipe.name, print)
        print(report.text())
        assert report.figures["detector"] == resnet.NAME
        return report

    return rank


def test_shuffled_labels_are_worse(ranked):
    report = ranked("paste", Sabotaged)
    assert report.verdict == WORSE
    assert report.text().startswith("Worse: ")
    assert report.text().endswith("None of these recipes helps. Train on your real photos alone.")


def test_one_recipe_twice_is_too_close_to_tell(ranked):
    report = ranked("paste, paste")
    first, second = report.findings.trials
    assert first.ap != second.ap
    assert first.against(second).verdict == TOO_CLOSE
    assert TOO_CLOSE in report.text().splitlines()[1]
