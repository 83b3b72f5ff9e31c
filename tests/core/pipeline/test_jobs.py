"""Long jobs: stopped, shared out, finished, refused, remade and cached."""

import errno
import json
import shutil
import subprocess
import sys
import time
import tracemalloc
from pathlib import Path

import numpy as np
import pytest
import torch
from exports import LABELS, write
from graph import execute
from jobs import contents, small_set
from models import batch_sizes, narrow_model, watching, with_lora
from PIL import ExifTags, Image
from shapes import box, speckle

from flawsmith.core.cli import main
from flawsmith.core.comfy import fingerprint
from flawsmith.core.comfy.model import Checkpoint
from flawsmith.core.compositing import check
from flawsmith.core.compositing.verdict import CheckKind
from flawsmith.core.data import files, manifest, samples
from flawsmith.core.data.checking import checked
from flawsmith.core.data.photos import read_photo
from flawsmith.core.data.writer import Export
from flawsmith.core.errors import InputError
from flawsmith.core.methods import METHODS
from flawsmith.core.methods.driftremover import textual_inversion
from flawsmith.core.methods.o2mag import O2MAG, ago
from flawsmith.core.methods.paste import Paste
from flawsmith.core.methods.paste.generator import PasteGenerator
from flawsmith.core.pipeline.dataset_job import DatasetJob, open_dataset
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.pipeline.pipeline import Pipeline, sample_ids
from flawsmith.core.pipeline.tally import Tally
from flawsmith.nodes import GenerateDataset, LoadDefectSet, MakeDefectSet, RemakeSample


@pytest.fixture(scope="module")
def photos(tmp_path_factory):
    folder = tmp_path_factory.mktemp("photos")
    shutil.copytree(samples.GOOD, folder / "good")
    for kind, turn in (("rust", 0), ("rust", 90), ("stain", 180)):
        (folder / kind).mkdir(exist_ok=True)
        Image.open(samples.DEFECT).rotate(turn).save(folder / kind / f"{turn}.png")
        Image.open(samples.MASK).rotate(turn).save(folder / kind / f"{turn}_mask.png")
    return folder


def command(photos, out, *more):
    options = "--checkpoint=sandbox --cpu --preset=fast --steps=6 --count=3 --format=yolo --rotate=30 --shape=perlin"
    return ["generate", f"--dataset={photos}", f"--out={out}", *options.split(), *more]


@pytest.fixture(scope="module")
def unbroken(photos, tmp_path_factory):
    out = tmp_path_factory.mktemp("unbroken")
    assert main(command(photos, out)) == 0
    assert [(line["index"], line["defect"]) for line in manifest.lines(out)] == [
        (index, kind) for index in range(3) for kind in ("rust", "stain")
    ]
    return out


@pytest.mark.slow
def test_a_killed_job_is_finished_beside_another_process_with_the_same_result(photos, unbroken, tmp_path):
    script = [sys.executable, "-c", "import sys; from flawsmith.core.cli import main; sys.exit(main())"]
    with subprocess.Popen([*script, *command(photos, tmp_path / "out")], cwd=tmp_path) as process:
        while process.poll() is None and not any((tmp_path / "out" / "masks").rglob("*.png")):
            time.sleep(0.001)
        process.kill()
    left, whole = contents(tmp_path / "out"), contents(unbroken)
    assert len(list(manifest.lines(tmp_path / "out"))) < 6
    assert all(content == whole[name] for name, content in left.items() if name.suffix in (".png", ".txt"))
    with (tmp_path / "out" / manifest.MANIFEST).open("ab") as file:
        file.write(b'{"format_version": 1, "ind')
    with subprocess.Popen(
        [*script, *command(photos, tmp_path / "out", "--start=1", "--count=2")], cwd=tmp_path
    ) as other:
        assert main(command(photos, tmp_path / "out", "--count=2")) == 0
    assert other.returncode == 0
    assert contents(tmp_path / "out") == whole


@pytest.mark.parametrize("format", ["yolo", "coco"])
def test_a_disk_that_fills_at_any_write_leaves_only_whole_files(tmp_path, monkeypatch, format):
    write(tmp_path / "whole", format, LABELS[:1])
    whole, opened = contents(tmp_path / "whole"), Path.open
    for room in range(100):
        writes = iter(range(room))

        def filling(path, mode="r", *args, writes=writes, **options):
            file = opened(path, mode, *args, **options)
            if path.suffix == ".part" and next(writes, None) is None:
                with file:
                    file.write(b"\x89PN")
                raise OSError(errno.ENOSPC, "No space left on device")
            return file

        out = tmp_path / str(room)
        with monkeypatch.context() as patch:
            patch.setattr(Path, "open", filling)
            try:
                write(out, format, LABELS[:1])
                break
            except InputError as error:
                message = str(error)
        assert "is full" in message
        left = contents(out)
        assert all(content == whole[name] for name, content in left.items() if name.suffix in (".png", ".txt", ".part"))
        assert all(Path(line["image"]) in left for line in manifest.lines(out))
        write(out, format, LABELS[:1])
        assert contents(out) == whole
    assert 10 < room < 99


def test_a_line_that_does_not_fit_is_taken_back(tmp_path):
    resource, store = pytest.importorskip("resource"), files.Store(tmp_path)
    limits = resource.getrlimit(resource.RLIMIT_FSIZE)
    with pytest.raises(InputError, match="is full"), store.locked():  # noqa: PT012
        store.append("lines", b"first\n")
        resource.setrlimit(resource.RLIMIT_FSIZE, (9, limits[1]))
        try:
            store.append("lines", b"second\n")
        finally:
            resource.setrlimit(resource.RLIMIT_FSIZE, limits)
    assert (tmp_path / "lines").read_bytes() == b"first\n"


@pytest.mark.parametrize(
    "change", ["--seed=1", "--format=coco", "--steps=7", "--references=1", "--no-check", "--types=rust"]
)
def test_other_settings_are_refused_and_change_nothing(photos, unbroken, capsys, change):
    before = contents(unbroken)
    assert main(command(photos, unbroken, "--count=4", change)) == 1
    assert "other settings or photos" in capsys.readouterr().err
    assert contents(unbroken) == before


def test_a_sample_is_remade_from_its_line_and_the_dataset_alone(unbroken, tmp_path, sandbox, host_folders):
    folder = shutil.copytree(unbroken, host_folders[1] / "moved")
    line = list(manifest.lines(folder))[4]
    assert main(["remake", str(folder / "manifest.jsonl"), "--line=5", f"--out={tmp_path / 'again.png'}", "--cpu"]) == 0
    for name, key in (("again.png", "image"), ("again_mask.png", "mask")):
        assert (tmp_path / name).read_bytes() == (folder / line[key]).read_bytes()
    (image,), _ = execute(RemakeSample, **sandbox._asdict(), folder="moved", line=5)
    assert torch.equal(image, read_photo(folder / line["image"]).pixels())
    with pytest.raises(InputError, match="another model"):
        execute(RemakeSample, **sandbox._asdict() | {"model": narrow_model()}, folder="moved")
    for key in ("image", "original"):
        settings = manifest.settings(unbroken)
        settings["good"][0][key] = "../../input/secret.png"
        (folder / manifest.SETTINGS).write_text(json.dumps(settings))
        with pytest.raises(InputError, match="outside"):
            execute(RemakeSample, **sandbox._asdict(), folder="moved")


@pytest.mark.parametrize("moves", [[], ["--rotate=15", "--flip-vertical"]])
def test_a_sample_on_a_jpeg_is_compressed_like_it_and_remade_to_the_byte(photos, tmp_path, monkeypatch, moves):
    (tmp_path / "good").mkdir()
    exif = Image.Exif()
    exif[ExifTags.Base.Orientation] = 6
    Image.open(samples.GOOD_PHOTO).crop((0, 0, 381, 371)).save(tmp_path / "good" / "0.jpg", quality=50, exif=exif)
    options = [f"--dataset={photos}", f"--good={tmp_path / 'good'}", "--method=paste", "--types=rust", "--count=1"]
    assert main(["generate", *options, *moves, f"--out={tmp_path / 'out'}"]) == 0
    shutil.rmtree(tmp_path / "good")

    def remade(name):
        assert main(["remake", str(tmp_path / "out"), "--line=1", f"--out={tmp_path / name}"]) == 0
        return (tmp_path / name).read_bytes()

    stored = (tmp_path / "out" / "images" / "00000.png").read_bytes()
    assert remade("again.png") == stored
    monkeypatch.setattr("flawsmith.core.pipeline.pipeline.recompressed", lambda photo, label: photo)
    assert remade("clean.png") != stored


def test_the_preset_is_the_papers_unless_the_model_has_its_own(sandbox, narrow):
    assert O2MAG.preset("auto", Checkpoint(narrow, sandbox.clip, sandbox.vae)) == O2MAG.preset("paper")
    assert O2MAG.preset("auto", sandbox) == O2MAG.preset("blended")
    assert Paste.preset("auto", sandbox) == Paste.preset("paper")


@pytest.mark.parametrize("method", [kind.preset(name) for kind in METHODS.values() for name in kind.presets])
def test_a_job_comes_back_from_its_record(method):
    job = Job(small_set(), method, JobSettings().changed(object="nut", seed=2**64 - 1, focus=False, rotate=5))
    assert Job.from_record(job.inputs, json.loads(json.dumps(job.record()))) == job


def test_shares_that_are_run_apart_make_the_same_dataset_after_one_preparation(sandbox, tmp_path):
    job = Job(checked(small_set()), O2MAG.preset("fast").changed(ago_steps=2))

    def worker(name):
        return DatasetJob(open_dataset(tmp_path / name, job, Export()), job, sandbox, "sandbox")

    driver = worker("shared")
    missing = driver.prepare(range(4))
    differentiated = []
    with watching(sandbox.model.model.diffusion_model.out, lambda hidden: differentiated.append(hidden.requires_grad)):
        tallies = [worker("shared").run(share) for share in (missing[1::2], missing[::2])]
    assert differentiated
    assert not any(differentiated)
    assert driver.finish(tallies).made == worker("whole").generate(range(4)).made == 4
    assert contents(tmp_path / "shared") == contents(tmp_path / "whole")


def test_a_dataset_is_refused_once_its_methods_algorithm_changes(tmp_path, monkeypatch, capsys):
    arguments = ["generate", f"--dataset={samples.FOLDER}", "--method=paste", f"--out={tmp_path / 'made'}"]
    assert main([*arguments, "--count=1"]) == 0
    before = contents(tmp_path)
    monkeypatch.setattr(Paste, "algorithm", Paste.algorithm + 1)
    for command in (arguments, ["remake", str(tmp_path / "made"), "--line=1", f"--out={tmp_path / 'again.png'}"]):
        assert main(command) == 1
        assert "drawn by another release" in capsys.readouterr().err
    assert contents(tmp_path) == before


@pytest.mark.parametrize("method", ["o2mag", "driftremover"])
def test_prompts_and_tokens_are_paid_for_once(sandbox, host_folders, cache, monkeypatch, method):
    inputs = sandbox._asdict() | {"defect_set": execute(LoadDefectSet)[0], "method": method, "check_labels": False}
    inputs |= {"count": 1, "preset": "paper", "steps": 2, "ago_steps": 2, "token_steps": 1}

    def rows(folder, **changes):
        with batch_sizes(sandbox.model.model.diffusion_model) as sizes:
            preview, summary, _ = execute(GenerateDataset, **inputs | changes, folder=folder)
        real = "The dataset also holds 1 real image for training."
        assert preview.shape[0] == 1
        assert summary.startswith(f"Drawn by {METHODS[method].title}, with steps 2")
        assert summary.endswith(f" Made 1 sample. Rejected none. {CheckKind.NONE.value} {real}")
        return sum(sizes)

    first, learning = rows("a"), 2 * 2 if method == "o2mag" else 2 * 4
    assert rows("b") == first - learning
    assert contents(host_folders[1] / "a") == contents(host_folders[1] / "b")
    for file in cache.iterdir():
        file.write_bytes(file.read_bytes()[:20])
    assert rows("c") == first
    assert rows("d", object="metal") > first - learning
    for module in (ago, textual_inversion):
        monkeypatch.setattr(module, "ALGORITHM", module.ALGORITHM + 1)
    assert rows("e") == first


def test_a_models_fingerprint_follows_its_content_and_not_its_precision_or_state():
    model = narrow_model()
    plain, patched = fingerprint.of_model(model), with_lora(model)
    before = fingerprint.of_model(patched)
    patched.patch_model(torch.device("cpu"))
    assert fingerprint.of_model(patched) == before != plain
    assert fingerprint.of_model(model) == plain == fingerprint.of_model(narrow_model(dtype=torch.float16))
    assert fingerprint.of_model(narrow_model(salt=1)) != plain


class Sometimes(PasteGenerator):
    """Returns the good photo unchanged, except on one seed in `every`."""

    every, calls = 1, 0

    def draw(self, requests):
        self.calls += len(requests)
        return [
            output._replace(pixels=request.photo.pixels(output.box)) if request.seed % self.every else output
            for request, output in zip(requests, super().draw(requests), strict=True)
        ]


def unreliable(every):
    class Unreliable(Paste):
        def start(self, setup):
            generator = Sometimes(self.config, setup)
            generator.every = every
            return generator

    return Pipeline(Job(small_set(), Unreliable.preset("paper")))


def test_a_job_retries_until_it_has_its_count_and_says_why():
    pipeline, tally = unreliable(2), Tally()
    made = list(pipeline.samples(sample_ids(["dent"], range(10)), tally))
    assert sorted(sample.index for sample in made) == list(range(10))
    reasons = [reason for sample in made for reason in sample.record["rejected"]]
    assert tally.rejected == {check.NO_CHANGE: pipeline.generator.calls - 10} == {reasons[0]: len(reasons)}


def test_a_job_records_scores_and_warns_of_samples_unlike_their_references():
    class Overdrawn(PasteGenerator):
        def draw(self, requests):
            return [output._replace(strength=output.strength / 3) for output in super().draw(requests)]

    job, tallies = Job(small_set(), Paste.preset("paper")), [Tally(), Tally()]
    pipeline, wanted = Pipeline(job), sample_ids(["dent"], range(3))
    for sample in pipeline.samples(wanted, tallies[0]):
        assert sample.record["scores"] == [pytest.approx(1, abs=0.3)]
    pipeline.generator = Overdrawn(job.method.config, job.setup(None))
    list(pipeline.samples(wanted, tallies[1]))
    assert tallies[0].findings(CheckKind.REFERENCE) == CheckKind.REFERENCE.value
    assert "3 of 3 samples of 'dent' are unlike" in tallies[1].findings(CheckKind.REFERENCE)


def test_a_hopeless_job_gives_up_early():
    pipeline = unreliable(2**62)
    with pytest.raises(InputError, match=r"1000 of 1000 .* no visible defect"):
        list(pipeline.samples(sample_ids(["dent"], range(1000))))
    assert pipeline.generator.calls < 60


def test_memory_does_not_grow_with_the_count(sandbox, host_folders):
    """Python's and NumPy's, which is where photos live. `run.py bench paste` measures the whole process."""
    mask = box((400, 400), 20, 20, 9, 12)
    real = {"defect_photos": (speckle(mask.shape) - 0.3 * mask[..., None])[None], "defect_masks": mask.float()}
    (recipe,) = execute(MakeDefectSet, **real, good_photos=speckle(mask.shape, 1)[None])
    held = []
    tracemalloc.start()
    with watching(sandbox.model.model.diffusion_model, lambda _: held.append(tracemalloc.get_traced_memory()[0])):
        execute(GenerateDataset, **sandbox._asdict(), defect_set=recipe, count=12, preset="fast", steps=2)
    tracemalloc.stop()
    assert held[-1] - held[3] < 2 * np.prod(mask.shape) * 3
