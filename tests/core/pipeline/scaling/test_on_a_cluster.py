"""Jobs on a real Ray cluster of two nodes on loopback: `python run.py test --ray tests/core/pipeline/scaling`."""

import shutil
from collections import Counter
from contextlib import suppress
from pathlib import Path

import labelled_sets
import plates
import psutil
import pytest
import ray
import torch
from jobs import contents

import flawsmith
from flawsmith import InputError
from flawsmith.core import outlining
from flawsmith.core.api import scaling
from flawsmith.core.data import cache as disk_cache
from flawsmith.core.data import manifest, samples
from flawsmith.core.data.writer import DatasetWriter
from flawsmith.core.pipeline.pipeline import Pipeline
from flawsmith.core.pipeline.scaling import pool, scaled_job
from flawsmith.core.progress import Progress
from flawsmith.tools.benchmarks import loopback

PASTE = {"dataset": samples.FOLDER, "method": "paste"}
SANDBOX = {"checkpoint": "sandbox", "cpu": True, "steps": 2, "check": False}


@pytest.fixture(scope="module")
def far_away(tmp_path_factory):
    """The nodes' working folder, which holds their cache too."""
    return tmp_path_factory.mktemp("nodes")


@pytest.fixture(scope="module")
def cluster(request, far_away):
    if not request.config.getoption("--ray"):
        pytest.skip("needs --ray")
    threads = torch.get_num_threads()
    torch.set_num_threads(1)  # as a worker has, since threads change a model's rounding
    with pytest.MonkeyPatch.context() as patch:
        patch.chdir(far_away)
        patch.setenv("FLAWSMITH_CACHE", str(far_away / "cache"))
        with loopback.two_nodes() as started:
            patch.undo()
            yield started
    torch.set_num_threads(threads)


@pytest.fixture(autouse=True)
def driver_folder(cluster, far_away, tmp_path, monkeypatch):
    """The tests give relative paths, which lead nowhere from the nodes' folder. The nodes must write nothing there."""
    monkeypatch.chdir(tmp_path)
    yield
    assert not list(far_away.iterdir())


@pytest.fixture
def on_cluster(cluster, monkeypatch):
    """`generate` on the cluster. It fails if the driver draws anything itself.

    Shares are small, and the job waits for every worker to start, so that even a short one keeps them all busy.
    """

    def wait_for_workers(calls):
        first_reports = [member.next_report for member in calls[-1][0]._members]
        ray.wait(first_reports, num_returns=len(first_reports))

    def generate(**options):
        with monkeypatch.context() as patch:
            patch.delattr(Pipeline, "run")
            patch.setattr(scaled_job, "_SHARE", 4)
            watch(patch, pool.Pool, "__init__", wait_for_workers)
            return flawsmith.generate(ray=cluster.address, **options)

    return generate


def watch(monkeypatch, owner, name, then=lambda calls: None):
    """Record the arguments of each call of a function, which still runs, and call `then` after it."""
    calls = []
    function = getattr(owner, name)

    def watched(*arguments):
        calls.append(arguments)
        result = function(*arguments)
        then(calls)
        return result

    monkeypatch.setattr(owner, name, watched)
    return calls


def kill_workers(cluster):
    """Kill the cluster's workers, which are children of its own nodes, and say how many there were."""
    killed = 0
    for node in cluster.list_all_nodes():
        for child in psutil.Process(node.all_processes["raylet"][0].process.pid).children(recursive=True):
            with suppress(psutil.NoSuchProcess):
                if "".join(child.cmdline()).startswith("ray::Worker"):
                    child.kill()
                    killed += 1
    return killed


def assert_same_datasets():
    assert contents(Path("scaled")) == contents(Path("alone"))


def test_paste_gives_the_bytes_and_the_summary_of_one_process(on_cluster, monkeypatch):
    shutil.copytree(samples.WASHERS, "photos")
    options = {"dataset": "photos", "references": 2, "method": "paste", "count": 24, "format": "coco", "per_image": 2}
    alone = flawsmith.generate(out="alone", **options)
    reports = watch(monkeypatch, pool.Pool, "_pass_on")
    steps = watch(monkeypatch, Progress, "step")
    assert str(on_cluster(out="scaled", **options)) == str(alone)
    assert_same_datasets()
    assert len(steps) >= alone.made
    assert len({report.node for _, report, _ in reports}) == 2


def test_a_merged_dataset_of_boxes_is_balanced_resumed_and_outlined_by_the_driver(on_cluster, monkeypatch):
    labelled_sets.ultralytics(Path("photos"))
    options = {"dataset": "photos", "method": "paste", "outline": "threshold"}
    for out in ("alone", "scaled"):
        flawsmith.generate(out=out, balance=6, **options)
        first = next(manifest.lines(Path(out)))
        flawsmith.discard(out, defect=first["defect"], index=first["index"])
    outlined = watch(monkeypatch, outlining, "outline")
    alone = flawsmith.generate(out="alone", balance=14, **options)
    outlined_alone = len(outlined)
    assert str(on_cluster(out="scaled", balance=14, **options)) == str(alone)
    assert alone.made > 0 < alone.existing
    assert len(outlined) == 2 * outlined_alone > 0
    assert_same_datasets()


@pytest.mark.parametrize(
    ("options", "entries"),
    [({"method": "o2mag", "preset": "paper", "ago_steps": 3}, 3), ({"method": "driftremover", "token_steps": 2}, 2)],
    ids=["a prompt for each reference", "two tokens for all"],
)
def test_the_sandbox_model_gives_the_same_bytes_and_learns_once(on_cluster, cache, monkeypatch, options, entries):
    photos = plates.with_no_split(Path("bottles"), pits=3)  # whose name gives the prompts their word for the part
    options = SANDBOX | options | {"dataset": photos, "types": "pit", "count": 6}
    flawsmith.generate(out="alone", **options)
    learned_alone = contents(cache)
    shutil.rmtree(cache)
    learned = watch(monkeypatch, disk_cache, "keep")  # which a worker has the driver call whenever it has learned
    said = []
    on_cluster(out="scaled", log=said.append, **options)
    assert len(learned) == entries
    assert contents(cache) == learned_alone
    assert_same_datasets()
    assert sum("Worker on" in line and "Loaded sandbox" in line for line in said) == 1


def test_killed_workers_lose_and_double_nothing(cluster, on_cluster, monkeypatch):
    flawsmith.generate(out="alone", count=24, **PASTE)
    killed = []
    saved = watch(monkeypatch, DatasetWriter, "add", lambda _: killed or killed.append(kill_workers(cluster)))
    assert on_cluster(out="scaled", count=24, **PASTE).made == 24
    assert killed == [2]
    assert set(Counter(sample.line for _, sample in saved).values()) == {1}
    assert_same_datasets()


def test_a_worker_killed_while_it_learns_does_not_hold_up_the_job(cluster, on_cluster, monkeypatch):
    killed = []
    watch(monkeypatch, Progress, "step", lambda _: killed or killed.append(kill_workers(cluster)))
    learned = watch(monkeypatch, disk_cache, "keep")
    options = SANDBOX | {"dataset": samples.FOLDER, "preset": "paper", "ago_steps": 40, "count": 2}
    assert on_cluster(out="scaled", **options).made == 2
    assert (killed, len(learned)) == ([2], 1)


def test_the_other_workers_finish_when_a_machine_leaves(cluster, on_cluster, monkeypatch, caplog):
    flawsmith.generate(out="alone", count=24, **PASTE)
    leaving = loopback.add_node(cluster)
    left = []

    def leave_when_busy(calls):
        members = calls[-1][0]._members
        if not left and any(one.outcome and one.report.node == leaving.node_id for one in members):
            left.append(cluster.remove_node(leaving, allow_graceful=False))

    watch(monkeypatch, pool.Pool, "_exchange", leave_when_busy)
    saved = watch(monkeypatch, DatasetWriter, "add")
    on_cluster(out="scaled", count=24, **PASTE)
    assert "has left the Ray cluster" in caplog.text
    assert len(saved) == 24
    assert_same_datasets()


def test_compare_makes_every_recipe_on_the_same_workers(cluster, monkeypatch):
    photos = plates.with_no_split(Path("photos"), pits=6)
    options = plates.QUICK | {"dataset": photos, "recipes": "paste, paste", "count": 4}
    alone = flawsmith.compare(out="alone", **options)
    monkeypatch.delattr(Pipeline, "run")
    pools = watch(monkeypatch, pool.Pool, "__init__")
    scaled = flawsmith.compare(out="scaled", ray=cluster.address, **options)
    assert (scaled.figures["recipes"], len(pools)) == (alone.figures["recipes"], 1)
    assert contents(Path("scaled/recipes")) == contents(Path("alone/recipes"))


def test_a_worker_with_another_model_is_refused(on_cluster, monkeypatch):
    load = scaling.load_checkpoint
    monkeypatch.setattr(
        scaling, "load_checkpoint", lambda name, **options: load(name, **options | {"inpainting": False})
    )
    with pytest.raises(InputError, match=r"^Worker on .*: Its checkpoint.* has other weights"):
        on_cluster(out="scaled", dataset=samples.FOLDER, method="driftremover", workers=1, **SANDBOX)
    assert not Path("scaled").exists()


def test_a_worker_with_another_release_is_refused(on_cluster, monkeypatch):
    monkeypatch.setattr(pool, "release_digest", lambda: "another")
    with pytest.raises(InputError, match=r"^Worker on .*: Its Flawsmith is not the release"):
        on_cluster(out="scaled", workers=1, **PASTE)
    assert not Path("scaled").exists()
