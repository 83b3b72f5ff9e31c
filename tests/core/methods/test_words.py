"""The words that reach the model."""

import shutil

import pytest
import torch
from hypothesis import given
from hypothesis import strategies as st

import flawsmith
from flawsmith.core.comfy import prompt
from flawsmith.core.data import folders, manifest, samples
from flawsmith.core.data.checking import checked
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.methods import METHODS
from flawsmith.core.methods.o2mag.config import O2MAGConfig
from flawsmith.core.methods.words import defect_words, object_in
from flawsmith.core.pipeline.job import Job, JobSettings


@pytest.mark.parametrize(
    ("name", "words"),
    [
        ("scratch_head", "scratch head"),
        ("MT_Blowhole", "blowhole"),
        ("rolled-in_scale", "rolled in scale"),
        ("MouseBite", "mouse bite"),
        ("03_crack (deep)", "crack deep"),
        ("v notch", "v notch"),
        ("bad weld", "bad weld"),
        ("Lötbrücke", "lötbrücke"),
        ("划痕", "划痕"),
        ("embedding:rust_2", "embedding:rust_2"),
        *((name, "defect") for name in ("ko", "NG", "defect_2", "defective", "Class 7", "type_a", "3", "not_ok", "_")),
    ],
)
def test_a_types_name_becomes_words(name, words):
    assert defect_words(name) == words


@given(st.text(st.characters(max_codepoint=0x24F, exclude_categories=["Cc"]), min_size=1).filter(str.strip))
def test_no_separator_number_or_prompt_weight_is_left_to_boost(name):
    words = defect_words(name)
    assert words
    assert not set(words) & set("_-():,.0123456789")


@pytest.mark.parametrize(
    ("folder", "word"),
    [
        ("metal_nut", "metal nut"),
        ("mvtec_bottle", "bottle"),
        ("pcb3", "circuit board"),
        ("Magnetic-tile-defect-datasets", "magnetic tile"),
        ("glass bottles 2025", "bottle"),
        ("cable_wire", "cable"),
        *((name, None) for name in ("data", "photos", "01", "acme export", "New folder (2)", "pillow", "")),
    ],
)
def test_only_a_known_product_is_taken_from_a_folders_name(folder, word):
    assert object_in(folder, ["wire"]) == word


def test_the_negative_prompt_is_the_authors():
    phrases = "intact shell; smooth surface; pristine; flawless; clean; no crack; no cut; no scratch; no squeeze"
    assert O2MAGConfig().negative.split(", ") == [*phrases.split("; "), "perfect condition"]


@pytest.fixture
def nuts(tmp_path):
    folder = tmp_path / "metal_nut"
    shutil.copytree(samples.GOOD, folder / "train" / "good")
    for source, name in (
        (samples.DEFECT, "test/scratch_head/0"),
        (samples.MASK, "ground_truth/scratch_head/0_mask"),
    ):
        (folder / name).parent.mkdir(parents=True)
        shutil.copy(source, folder / f"{name}{source.suffix}")
    return folder


def test_an_mvtec_folder_gives_the_authors_prompt_and_is_remade_without_that_folder(nuts, tmp_path, caplog):
    out = tmp_path / "made"
    flawsmith.generate(dataset=nuts, checkpoint="sandbox", count=1, format="mvtec", out=out)
    (line,) = manifest.lines(out)
    assert (line["defect"], line["prompt"]) == ("scratch_head", "a photo of a metal nut with a scratch head")
    assert (out / "part" / "train" / "good").is_dir()
    shutil.rmtree(nuts)
    assert Job.from_record(DefectSet({}, []), line).object_word == "metal nut"
    flawsmith.remake(out, out=tmp_path / "again.png")
    assert "differs" not in caplog.text


def test_the_users_own_word_for_the_part_wins(nuts):
    job = Job(folders.find_set(nuts), METHODS["o2mag"].preset("paper"), JobSettings(object="M8_flange"))
    assert job.object_word == "M8 flange"


def test_dae_boosts_the_words_and_tokens_start_from_them(nuts, sandbox, inpainting):
    inputs = checked(folders.find_set(nuts))
    job = Job(inputs, METHODS["o2mag"].preset("fast"))
    assert job.method.start(job.setup(sandbox))._defect_prompts["scratch_head"].positions == (9, 10)
    job = Job(inputs, METHODS["driftremover"].preset("paper").changed(token_steps=0))
    tokens = job.method.start(job.setup(inpainting)).tokens["scratch_head"]
    assert torch.equal(tokens.defect.vectors, prompt.word_vectors(inpainting.clip, "scratch head"))
    assert torch.equal(tokens.good.vectors, prompt.word_vectors(inpainting.clip, "metal nut"))
