"""What users stored with release 0.3.0 still opens. nodes/test_editor.py runs its workflows."""

import shutil

import pytest
import torch
from comfy_server import RELEASE_0_3_0
from graph import Fill, execute
from jobs import contents
from safetensors.torch import load_file

import flawsmith
from flawsmith.core.comfy import prompt
from flawsmith.core.data import manifest, samples
from flawsmith.core.data.stored import stored_set
from flawsmith.core.evaluation.generated import Generated
from flawsmith.core.pipeline.job import Job
from flawsmith.nodes import LoadPrompt

SAMPLES = {"plain": 2, "yolo": 4, "coco": 2, "mvtec": 2}


@pytest.fixture(params=SAMPLES)
def dataset(request, tmp_path):
    return shutil.copytree(RELEASE_0_3_0 / "datasets" / request.param, tmp_path / request.param)


def test_a_dataset_opens_whole(dataset):
    made = Generated.read(dataset, 256)
    found = [*made.samples, *made.good]
    assert [bool(example.label.any()) for example in found] == [True] * SAMPLES[dataset.name] + [False] * 2
    inputs = stored_set(dataset, manifest.settings(dataset))
    assert all(real.read()[1].any() for reals in inputs.defects.values() for real in reals)
    for line in manifest.lines(dataset):
        method = Job.from_record(inputs, line).method
        assert method.config.record().items() <= line.items()


def test_a_dataset_is_evaluated_without_its_references(dataset):
    """The stain's photo is the rust's, turned by half a turn, so neither may be scored."""
    quick = {"steps": 2, "seeds": 1, "looks": False, "pretrained": False}
    with pytest.raises(flawsmith.InputError, match="none is left to score"):
        flawsmith.evaluate(dataset, real=RELEASE_0_3_0 / "photos", **quick)
    report = flawsmith.evaluate(dataset, real=samples.FOLDER.parent / "washers", size=96, **quick)
    assert list(report.figures["pixel_ap_by_type"]) == ["rust"]


def test_a_sample_is_discarded_and_the_others_stay_as_they_were(dataset):
    first, *others = manifest.lines(dataset)
    flawsmith.discard(dataset, defect=first["defect"], index=first["index"])
    assert list(manifest.lines(dataset)) == others
    assert [(dataset / line["image"]).exists() for line in (first, *others)] == [False] + [True] * len(others)


def test_adding_and_remaking_are_refused_with_the_way_on(dataset, tmp_path):
    before = contents(tmp_path)
    way_on = r"another release.*still evaluate it.*generate into a new folder"
    with pytest.raises(flawsmith.InputError, match=way_on):
        flawsmith.generate(dataset=RELEASE_0_3_0 / "photos", out=dataset, format=dataset.name, checkpoint="sandbox")
    with pytest.raises(flawsmith.InputError, match=way_on):
        flawsmith.remake(dataset, line=1, out=tmp_path / "again.png")
    assert contents(tmp_path) == before


def test_a_prompt_loads_and_samples(sandbox, host_folders):
    file = shutil.copy(RELEASE_0_3_0 / "prompt.safetensors", host_folders[1])
    (positive,) = execute(LoadPrompt, name="prompt")
    assert torch.equal(positive[0][0], load_file(file)["context"])
    fill = Fill(*sandbox)
    assert not torch.equal(fill.sample(positive=positive, steps=2)["samples"], fill.sample(steps=2)["samples"])


def test_a_token_loads_and_draws(sandbox, embeddings, tmp_path):
    embeddings.mkdir()
    file = shutil.copy(RELEASE_0_3_0 / "token.safetensors", embeddings)
    assert torch.equal(prompt.word_vectors(sandbox.clip, "embedding:token"), load_file(file)["emb_params"])
    photos = RELEASE_0_3_0 / "photos"
    summary = flawsmith.generate(
        defect=photos / "rust" / "0.png",
        mask=photos / "rust" / "0_mask.png",
        good=photos / "good",
        name="embedding:token",
        method="driftremover",
        checkpoint="sandbox",
        token_steps=0,
        aar_strength=0,
        count=1,
        out=tmp_path / "made",
    )
    assert summary.made == 1
