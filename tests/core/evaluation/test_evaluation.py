"""flawsmith evaluate, its node, and the lift benchmark."""

import json
import shutil
from dataclasses import replace

import numpy as np
import pytest
import torch
from graph import execute
from hypothesis import given
from PIL import Image
from scipy import ndimage
from shapes import box, masks, seeds, speckle

from flawsmith.core.cli import main
from flawsmith.core.data import manifest
from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set
from flawsmith.core.data.masks import mask_png
from flawsmith.core.data.photos import Photo
from flawsmith.core.errors import InputError
from flawsmith.core.evaluation import examples, perceptual, scores
from flawsmith.core.evaluation.examples import Example
from flawsmith.nodes import EvaluateDataset
from flawsmith.tools.benchmarks import arms, lift

SIZE = 64, 80


@pytest.fixture(scope="module")
def real(tmp_path_factory):
    """Dark pits and red stains. The last stain cannot be seen."""
    root = tmp_path_factory.mktemp("sets") / "plate"

    def save(name, content):
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)

    for number in range(8):
        save(f"{'train' if number < 5 else 'test'}/good/{number}.png", Photo.of(speckle(SIZE, number)).png())
    for kind, change in (("pit", (-0.4, -0.4, -0.4)), ("stain $x^$", (0.4, -0.2, -0.2))):
        for number in range(5):
            mask = box(SIZE, 14 + 5 * number, 50 - 8 * number, 9 + number, 12)
            shown = mask[..., None] * torch.tensor(change) * (kind == "pit" or number < 4)
            save(f"test/{kind}/{number}.png", Photo.of(speckle(SIZE, 10 + number + len(kind)) + shown).png())
            save(f"ground_truth/{kind}/{number}_mask.png", mask_png(mask))
    return root


@pytest.fixture(scope="module")
def dataset(real, tmp_path_factory):
    out = tmp_path_factory.mktemp("dataset")
    options = "--checkpoint=sandbox --cpu --preset=fast --steps=4 --count=6 --references=1"
    assert main(["generate", f"--dataset={real}", f"--out={out}", *options.split()]) == 0
    return out


def test_the_command_trains_a_detector_that_works_and_shows_what_it_missed(real, dataset, tmp_path, capsys):
    arguments = ["evaluate", str(dataset), f"--real={real}", f"--out={tmp_path}", "--steps=80", "--no-looks", "--cpu"]
    assert main(arguments) == 0
    report = json.loads((tmp_path / "report.json").read_text())
    assert (report["real_defects"], report["real_good"], report["missed"]) == (8, 3, ["test/stain $x^$/4.png"])
    assert report["pixel_ap"] > 60
    assert all(50 < report[name] <= 100 for name in ("pixel_auroc", "pixel_f1_max", "pixel_pro", "image_auroc"))
    assert all(Image.open(tmp_path / name).width > 500 for name in ("chart.png", "missed.png"))
    assert main(arguments) == 1
    assert "already holds report.json" in capsys.readouterr().err


def test_the_node_reports_looks_and_names_their_network(real, dataset, host_folders):
    try:
        perceptual.require_network()
    except InputError as error:
        pytest.skip(str(error))
    shutil.copytree(real, host_folders[0] / "real")
    shutil.copytree(dataset, host_folders[1] / "made")
    chart, text = execute(EvaluateDataset, folder="made", real_folder="real", steps=30)
    figures = dict(line.split(": ", 1) for line in text.splitlines())
    assert (chart.shape[0], figures["feature_network"]) == (1, perceptual.NETWORK)
    assert float(figures["type_accuracy"]) > 60
    assert float(figures["diversity"]) > 0
    flawed = [one for one in examples.generated(dataset, 256).examples if one.defect]
    swapped = [
        Example("", other.defect, one.image, one.label)
        for one, other in zip(flawed, flawed[1:] + flawed[:1], strict=True)
    ]
    same, other = (
        perceptual.realism_and_diversity(some, flawed, torch.device("cpu"))["kid_x100"] for some in (flawed, swapped)
    )
    assert same < other


def test_no_reference_or_training_photo_is_scored_under_any_name(real, dataset, tmp_path):
    copy = shutil.copytree(real, tmp_path / "copy")
    (copy / "test/pit/0.png").rename(copy / "test/pit/renamed.png")
    (copy / "ground_truth/pit/0_mask.png").rename(copy / "ground_truth/pit/renamed_mask.png")
    Image.open(copy / "train/good/0.png").save(copy / "test/good/leak.bmp")
    made = examples.generated(dataset, 256)
    names = [one.name for one in examples.real(checked(find_set(copy, testing=True)), 256, made.digests)]
    assert len(names) == 8 + 3
    assert not [name for name in names if name.endswith(("renamed.png", "leak.bmp", "/0.png"))]
    with pytest.raises(InputError, match="none is left to score"):
        examples.real(checked(find_set(real), references=1), 256, made.digests)


def test_a_dataset_that_no_longer_says_what_made_it_is_not_scored(dataset, tmp_path):
    copy = shutil.copytree(dataset, tmp_path / "copy")
    (copy / manifest.SETTINGS).unlink()
    with pytest.raises(InputError, match=r"lacks flawsmith\.json"):
        examples.generated(copy, 256)


@given(masks(sides=(24, 48)), seeds)
def test_pro_follows_its_definition(label, seed):
    label[0, 0], label[-1, -1] = True, False
    guesses = (speckle(label.shape, seed, 1, spread=1)[..., 0] + 0.3 * label).round(decimals=1)
    regions, count = ndimage.label(label, np.ones((3, 3)))
    curve = [(0, 0)]
    for threshold in guesses.unique().flip(0):
        found = (guesses >= threshold).numpy()
        curve.append((found[regions == 0].mean(), np.mean([found[regions == n + 1].mean() for n in range(count)])))
    expected = np.interp(np.linspace(0, 0.3, 3001), *zip(*curve, strict=True)).mean()
    assert scores.per_region_overlap(guesses.flatten(), [label]) == pytest.approx(expected, abs=2e-3)


def test_confident_guesses_keep_their_order():
    label = box(SIZE, 5, 5, 9, 9)
    flawed, good = (Example("", kind, torch.zeros(3, *SIZE), label & bool(kind)) for kind in ("pit", ""))
    assert set(scores.score([flawed, good], [60 + 9.0 * label, torch.full(SIZE, 61.0)]).values()) == {100}


def test_the_arms_share_their_masks_and_the_halves_share_no_photo(real, sandbox):
    inputs, budget = checked(find_set(real), references=1), arms.Budget(2, 0, 0)
    noise, best = (arms.generated(arms.job_of(arm, inputs, budget), sandbox, 2) for arm in ("perlin", "best"))
    for noisy, drawn in zip(noise, best, strict=True):
        assert noisy[2][drawn[2]].all()
    assert len(arms.augmented(inputs, 2)) == len(arms.copy_pasted(inputs, 2)) == len(best) == 4
    assert len(arms.real_defects(inputs, 24)) == 2 * 6
    report, tune = ({one.name for one in lift._real(real, inputs, half)} for half in lift.HALVES)
    assert (len(report | tune), report & tune) == (8 + 3, set())


def test_a_lift_trial_learns_from_its_arm_and_caches_its_samples(real, cache):
    setting = lift.LiftConfig(arms.Budget(3, 0, 0), "sandbox", "report", seeds=1, steps=40)
    (trained,), (untrained,) = (lift.trial(real, "best", replace(setting, steps=steps)) for steps in (40, 1))
    assert trained > max(80, untrained + 20)
    assert len(list(cache.iterdir())) == 1


def test_the_ablations_arms_switch_dae_and_ago():
    jobs = [arms.method_of(arm, arms.Budget(1, 7, 0)).config for arm in arms.ABLATION]
    assert [(job.boost > 1, job.temperature < 1, job.ago_steps) for job in jobs] == [
        (dae, dae, steps) for steps in (0, 7) for dae in (False, True)
    ]
