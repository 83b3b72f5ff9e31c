"""`--workers`, which starts a Ray of its own. The tests that start one need `--ray`."""

import ipaddress
import os
import signal
import subprocess
import sys
import time
from contextlib import suppress

import psutil
import pytest
import torch
from comfy_server import run
from jobs import contents

import flawsmith
from flawsmith.core.cli import main
from flawsmith.core.data import manifest, samples
from flawsmith.core.pipeline.scaling import cluster

COMMAND = "import sys; from flawsmith.core.cli import main; sys.exit(main())"
PASTE = ["generate", f"--dataset={samples.FOLDER}", "--method=paste"]


@pytest.fixture
def slow(request):
    if not request.config.getoption("--ray"):
        pytest.skip("needs --ray")


def listening_addresses(processes):
    for process in processes:
        with suppress(psutil.NoSuchProcess):
            for socket in process.net_connections("tcp"):
                if socket.status == psutil.CONN_LISTEN:
                    address = ipaddress.ip_address(socket.laddr.ip)
                    yield getattr(address, "ipv4_mapped", None) or address


@pytest.mark.skipif(os.name == "nt", reason="sends Ctrl-C to a process group")
def test_workers_keep_to_loopback_and_stop_at_ctrl_c_and_the_job_can_be_finished(slow, tmp_path):
    out = tmp_path / "scaled"
    command = [sys.executable, "-c", COMMAND, *PASTE, f"--out={out}", "--workers=2", "--count=100000"]
    with subprocess.Popen(command, stderr=subprocess.PIPE, text=True, cwd=tmp_path, start_new_session=True) as driver:
        try:
            while driver.poll() is None and not any(manifest.lines(out)):
                time.sleep(0.1)
            family = [psutil.Process(driver.pid), *psutil.Process(driver.pid).children(recursive=True)]
            addresses = list(listening_addresses(family))
            programs = " ".join(word for process in family for word in process.cmdline())
        finally:
            os.killpg(driver.pid, signal.SIGINT)
        errors = driver.stderr.read()
    assert len(addresses) >= 5  # Ray's store, the node, the driver and two workers
    assert all(address.is_loopback for address in addresses)
    assert "gcs_server" in programs
    assert "dashboard.py" not in programs  # which is the process that reports usage and asks for cloud metadata
    assert (driver.returncode, "Traceback" in errors) == (130, False)
    assert psutil.wait_procs(family, timeout=30)[1] == []

    lines = list(manifest.lines(out))
    assert len(lines) == len(list(out.glob("masks/**/0*.png"))) > 0
    flawsmith.remake(out, line=1, out=tmp_path / "again.png")
    assert (tmp_path / "again.png").read_bytes() == (out / lines[0]["image"]).read_bytes()


def test_a_worker_makes_what_one_process_makes(slow, tmp_path):
    for name, flags in (("alone", []), ("scaled", ["--workers=1"])):
        assert main([*PASTE, "--count=3", f"--out={tmp_path / name}", *flags]) == 0
    assert contents(tmp_path / "scaled") == contents(tmp_path / "alone")


@pytest.mark.skipif(not torch.cuda.is_available(), reason="needs an NVIDIA or AMD GPU")
def test_a_worker_gets_a_gpu_and_no_more_workers_than_gpus_start(slow, tmp_path, cache):
    options = {"dataset": samples.FOLDER, "checkpoint": "sandbox", "preset": "paper", "ago_steps": 5, "check": False}
    said = []
    assert flawsmith.generate(out=tmp_path / "out", workers=1, steps=5, log=said.append, **options).made == 8
    assert any("Worker on" in line and "runs on cuda:0" in line for line in said)
    assert len(list(cache.iterdir())) == 1
    with pytest.raises(flawsmith.InputError, match="needs a GPU of its own"):
        flawsmith.generate(out=tmp_path / "more", workers=torch.cuda.device_count() + 1, **options)


@pytest.mark.parametrize(
    ("machines", "workers", "uses_model", "expected"),
    [
        ([{"CPU": 4}, {"CPU": 32, "GPU": 8}], None, True, (8, 1, 1)),
        ([{"CPU": 4}, {"CPU": 32, "GPU": 8}], None, False, (36, 0, 1)),
        ([{}, {"CPU": 8}, {"CPU": 8}], None, True, (2, 0, 8)),
        ([{"CPU": 3}, {"CPU": 3}], 3, True, (3, 0, 1)),
    ],
)
def test_a_clusters_resources_are_shared_out_so_that_every_worker_fits(machines, workers, uses_model, expected):
    allotment = cluster.on_cluster(machines, workers, uses_model=uses_model, wants_gpu=uses_model)
    assert (allotment.count, allotment.gpus, allotment.cpus) == expected


@pytest.mark.parametrize(
    ("flag", "message"),
    [("--workers=0", "1 or more"), ("--ray=", "HOST:PORT"), ("--ray=ray://127.0.0.1:1", "not an address")],
)
def test_wrong_values_are_refused(tmp_path, capsys, flag, message):
    assert main([*PASTE, f"--out={tmp_path / 'out'}", flag]) == 1
    assert message in capsys.readouterr().err
    assert not (tmp_path / "out").exists()


def test_a_python_without_ray_is_told_how_to_get_it(tmp_path, capsys, monkeypatch):
    monkeypatch.setitem(sys.modules, "ray", None)
    monkeypatch.delitem(sys.modules, cluster.__name__)
    monkeypatch.delattr(cluster.__name__)
    assert main([*PASTE, f"--out={tmp_path}", "--workers=2"]) == 1
    assert 'pip install ".[ray]"' in capsys.readouterr().err


def test_run_py_installs_ray_only_for_a_command_that_uses_it():
    uses = [("generate", "--workers=2"), ("compare", "--ray", "auto"), ("bench", "workers"), ("ray", "start")]
    assert {run.extra_for(command, rest) for command, *rest in uses} == {"ray"}
    assert run.extra_for("generate", ["--dataset", "workers"]) == "base"
