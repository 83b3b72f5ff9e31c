"""flawsmith compare, and its node."""

import json
import shlex
import shutil
from dataclasses import replace
from fractions import Fraction
from itertools import count

import plates
import pytest
import torch
from graph import execute
from plates import QUICK

from flawsmith.core.api.evaluating import compare
from flawsmith.core.cli import main
from flawsmith.core.comparison import compare as comparing
from flawsmith.core.comparison import recipes
from flawsmith.core.comparison.config import ComparisonConfig
from flawsmith.core.comparison.split import split
from flawsmith.core.data import manifest
from flawsmith.core.data.checking import checked
from flawsmith.core.data.folders import find_set
from flawsmith.core.errors import InputError
from flawsmith.core.evaluation import trials
from flawsmith.core.evaluation.verdict import Difference
from flawsmith.core.methods.paste import Paste
from flawsmith.core.pipeline.job import DEFAULT_OBJECT, Job, JobSettings
from flawsmith.core.progress import Progress
from flawsmith.nodes import LoadDefectSet
from flawsmith.nodes.evaluate import CompareRecipes


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    return plates.with_no_split(tmp_path_factory.mktemp("sets") / "my plates", pits=9)


def names(photos):
    return sorted(photo.name for photo in photos)


def test_a_third_is_trained_on_and_no_recipe_sees_the_rest(photos):
    sides = split(checked(find_set(photos)), 0, 256)
    assert names(sides.training.defects["pit"]) == [f"pit/{number}.png" for number in range(3)]
    assert names(sides.holdout.photos) == ["good/3.png", "good/7.png", *(f"pit/{n}.png" for n in range(3, 9))]
    assert names(sides.examples) == names([*sides.training.defects["pit"], *sides.training.good])
    assert len(sides.training.good) == 8
    for references, scored in ((1, 8), (Fraction(2, 3), 3)):
        assert len(split(checked(find_set(photos)), references, 256).holdout.flawed) == scored


def test_recipes_call_the_part_what_generate_will(photos, tmp_path):
    inputs = checked(find_set(shutil.copytree(photos, tmp_path / "bottle")))
    whole, part = (Job(some, Paste.preset("paper")).object_word for some in (inputs, split(inputs, 0, 256).training))
    assert part == whole != DEFAULT_OBJECT


def test_the_users_own_split_stands(tmp_path):
    boxes = split(checked(find_set(plates.as_yolo_boxes(tmp_path / "yolo"))), 0, 256)
    assert names(boxes.holdout.photos) == [f"images/val/{number}.png" for number in range(3, 8)]
    assert names(boxes.training.good) == names(boxes.examples) == [f"images/train/{n}.png" for n in range(3)]
    assert boxes.holdout.as_boxes
    mvtec = split(checked(find_set(plates.in_mvtec_layout(tmp_path / "mvtec"))), 0, 256)
    assert names(mvtec.holdout.good) == [f"test/good/{number}.png" for number in (5, 6, 7)]
    assert (len(mvtec.training.good), len(mvtec.holdout.flawed)) == (5, 8)


def test_with_no_good_photos_no_scored_photo_is_drawn_on_or_merged_in(photos, tmp_path):
    shutil.copytree(photos / "pit", tmp_path / "photos/pit")
    report = compare(dataset=tmp_path / "photos", out=tmp_path / "out", count=3, **QUICK)
    (made,) = (tmp_path / "out/recipes").iterdir()
    used = {line["good"] for line in manifest.lines(made)}
    used |= {line["reference"] for name in (manifest.MANIFEST, manifest.REAL) for line in manifest.lines(made, name)}
    assert used == {f"pit/{number}.png" for number in range(3)}
    assert names(report.findings.holdout.photos) == [f"pit/{number}.png" for number in range(3, 9)]


def test_a_copy_of_a_reference_is_not_held_back(photos, tmp_path):
    copy = shutil.copytree(photos, tmp_path / "copy")
    for ending in (".png", "_mask.png"):
        shutil.copy(copy / f"pit/0{ending}", copy / f"pit/again{ending}")
    assert len(split(checked(find_set(copy)), 3, 256).holdout.flawed) == 6


def test_too_few_real_defects_are_named_before_and_after_the_work(tmp_path):
    said = []
    few = plates.with_no_split(tmp_path / "few", pits=3)
    report = compare(dataset=few, out=tmp_path / "out", count=2, log=said.append, **QUICK)
    assert "too few to tell" in said[1]
    assert report.text().startswith("Too close to tell: there are too few real defects. 2 photos")
    assert report.text().splitlines()[-1].startswith("None of these recipes is shown to help.")
    assert (report.figures["winner"], report.figures["margin"]) == (None, None)
    with pytest.raises(InputError, match="too few real defects to tell"):
        compare(dataset=plates.with_no_split(tmp_path / "one", pits=1), out=tmp_path / "none")
    assert not (tmp_path / "none").exists()


def test_it_ends_with_a_command_that_makes_the_winners_dataset(photos, tmp_path, monkeypatch, capsys):
    """Two steps of training decide nothing, so every gain is made a sure one."""
    monkeypatch.setattr(trials, "difference", lambda *_: Difference(20, 5))
    monkeypatch.chdir(tmp_path)
    options = "--count=2 --steps=2 --seeds=2 --no-pretrained --max-turn=10 --no-check --classes=pit=dent"
    assert main(["compare", f"--dataset={photos}", *options.split()]) == 0
    first, *_, last = capsys.readouterr().out.splitlines()
    assert first.startswith("Better: ")
    assert json.loads((tmp_path / "output/compare/my plates/report.json").read_text())["winner"] == "paste"
    program, *arguments = shlex.split(last)
    assert (program, main([*arguments, "--count=1"])) == ("flawsmith", 0)
    settings = manifest.settings(tmp_path / "output/compare/my plates/paste")
    assert (settings["method"], settings["check"], settings["placement"]["max_turn"]) == ("paste", False, 10)
    assert len(settings["defects"]["dent"]) == 9


@pytest.mark.parametrize(
    ("change", "advice"),
    [((-9, 5), "recipes helps. Train"), ((0.3, 1), "by more than 2 points"), ((3, 8), "More photos of real defects")],
)
def test_with_no_winner_more_photos_are_advised_only_if_they_could_matter(
    photos, tmp_path, monkeypatch, change, advice
):
    monkeypatch.setattr(trials, "difference", lambda *_: Difference(*change))
    report = compare(dataset=photos, out=tmp_path, count=1, **QUICK | {"steps": 1, "seeds": 1})
    assert advice in report.text().splitlines()[-1]


@pytest.mark.slow
def test_a_short_budget_ranks_what_finished_and_more_runs_reach_the_same_result(photos, tmp_path, monkeypatch):
    options = {"dataset": photos, "recipes": "paste, paste", "count": 3, **QUICK}
    whole = compare(out=tmp_path / "whole", **options).figures
    assert [
        (one["name"], one["options"].get("seed")) for one in sorted(whole["recipes"], key=lambda one: one["name"])
    ] == [
        ("paste", None),
        ("paste (2)", 1),
    ]
    monkeypatch.setenv("FLAWSMITH_CACHE", str(tmp_path / "cache"))
    seconds = count()
    monkeypatch.setattr(comparing, "monotonic", lambda: next(seconds))  # so each step takes a second
    options |= {"out": tmp_path / "cut", "minutes": 6.5 / 60}
    with pytest.raises(InputError, match=r"Time ran out before these had finished: paste, paste \(2\)"):
        compare(**options)
    part = compare(**options)
    assert (len(part.figures["recipes"]), part.figures["unfinished"]) == (1, ["paste (2)"])
    assert "Run it again to go on" in part.text()
    assert compare(**options).figures["recipes"] == whole["recipes"]


def test_every_preset_is_tried_with_a_model_and_the_quick_ones_first():
    config = ComparisonConfig(ago_steps=7)
    assert [one.name for one in recipes.chosen(config, JobSettings(), has_model=False)] == ["paste"]
    chosen = recipes.chosen(config, JobSettings(), has_model=True)
    presets = [f"o2mag:{preset}" for preset in ("blended", "fast", "seeded", "paper")]
    assert [one.name for one in chosen] == ["paste", *presets, "driftremover:fast", "driftremover:paper"]
    assert [one.method.config.ago_steps for one in chosen[1:5]] == [0, 0, 7, 7]
    assert chosen[4].options() == {"method": "o2mag", "preset": "paper", "ago_steps": 7}


@pytest.mark.parametrize(
    ("options", "message"),
    [
        ({"recipes": "o2mag:fast"}, "needs a model"),
        ({"recipes": "glue"}, "no method 'glue'"),
        ({"recipes": "paste:fast"}, "no preset 'fast'"),
        ({"checkpoint": "missing.safetensors"}, "no checkpoint"),
        ({"boost": 3}, "no setting 'boost'"),
        ({"references": -1}, "references must be"),
    ],
)
def test_a_wrong_argument_is_named_before_any_work(photos, tmp_path, options, message):
    with pytest.raises(InputError, match=message):
        compare(dataset=photos, out=tmp_path / "out", **options)
    assert not (tmp_path / "out").exists()


def test_no_one_elses_report_or_photos_are_written_over(photos, tmp_path):
    (tmp_path / "report.json").write_text("mine")
    for out, message in ((tmp_path, "already holds report.json"), (photos, "holds your own photos")):
        with pytest.raises(InputError, match=message):
            compare(dataset=photos, out=out, **QUICK)
    assert (tmp_path / "report.json").read_text() == "mine"
    assert not (photos / "recipes").exists()


def test_the_node_ranks_a_models_recipe_and_keeps_to_its_folders(photos, host_folders, sandbox):
    shutil.copytree(photos, host_folders[0] / "photos")
    defect_set, *_ = execute(LoadDefectSet, folder="photos")
    inputs = {"folder": "ranked", "count": 1, "references": 1, "object": "plate", **QUICK}
    model = dict(zip(("model", "clip", "vae"), sandbox, strict=True))
    unchecked = defect_set.with_settings(check=False)
    _, text = execute(CompareRecipes, defect_set=unchecked, recipes="paste, o2mag:fast", **model, **inputs)
    report = json.loads((host_folders[1] / "ranked/report.json").read_text())
    assert {one["name"] for one in report["recipes"]} == {"paste", "o2mag:fast"}
    assert "Against " in text.splitlines()[1]
    assert "Look at ranked/report.html" in text

    unusable = model | {"vae": None}
    with pytest.raises(InputError, match="needs a model"):
        execute(CompareRecipes, defect_set=defect_set, recipes="o2mag:fast", **unusable, **inputs)
    with pytest.raises(InputError, match="lies outside"):
        execute(CompareRecipes, defect_set=defect_set, **inputs | {"folder": "../elsewhere"})


def test_a_recipe_that_cannot_run_is_noted_and_the_others_are_ranked(photos, tmp_path, inpainting):
    config = ComparisonConfig(recipes="o2mag:fast, paste", count=1, **QUICK)
    sides = split(replace(checked(find_set(photos)), own=None), 1, 256)
    comparison = comparing.Comparison(sides, config, tmp_path, lambda _: inpainting, torch.device("cpu"), Progress())
    report = comparison.report(recipes.chosen(config, JobSettings(), has_model=True), repr, print)
    assert [one["name"] for one in report.figures["recipes"]] == ["paste"]
    assert "o2mag:fast could not run." in report.text()
