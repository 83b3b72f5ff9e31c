"""Command-line options. A plugin rather than a conftest, so that pytest knows them before it looks for test paths."""

import os
from pathlib import Path

import pytest


def pytest_addoption(parser):
    default = Path(__file__).parents[1] / "fixtures" / "parity_case.safetensors"
    parser.addoption("--parity-case", type=Path, default=default, help="outputs of the O2MAG authors' code to match")
    parser.addoption("--slow", action="store_true", help="also run the tests that are marked as slow")
    parser.addoption("--full-size", action="store_true", help="also run the workflows on a full-size random SD 1.5")
    parser.addoption("--readers", action="store_true", help="also read exports back with anomalib and Ultralytics")
    parser.addoption("--real-vae", action="store_true", help="also test the check through SD 1.5's own autoencoder")
    parser.addoption("--photos", type=Path, help="real photos for the groups that otherwise draw their own")
    parser.addoption("--sam", action="store_true", help="also outline boxes with SAM 2.1, which is downloaded")
    parser.addoption("--verdicts", action="store_true", help="also train detectors for long enough to test verdicts")
    parser.addoption("--editor", action="store_true", help="also run the slower tests in the browser")
    parser.addoption("--ray", action="store_true", help="also run jobs on a Ray cluster of two nodes on loopback")
    parser.addoption("--gpu", action="store_true", help="start the host on a GPU, for test_gpu.py")
    parser.addoption("--dynamic-vram", action="store_true", help="with --gpu, load weights as a newer server does")


def pytest_load_initial_conftests(args):
    """The allocator is chosen before PyTorch is imported."""
    if "--dynamic-vram" in args:
        import comfy_aimdo.control

        os.environ["PYTORCH_CUDA_ALLOC_CONF"] = "backend:cudaMallocAsync"
        comfy_aimdo.control.init()


def pytest_collection_modifyitems(config, items):
    for item in items:
        if item.get_closest_marker("slow") and not config.getoption("--slow"):
            item.add_marker(pytest.mark.skip(reason="needs --slow"))


def _use_dynamic_vram():
    import comfy.memory_management
    import comfy.model_patcher
    import comfy_aimdo.control

    assert comfy_aimdo.control.init_devices([(0, 0)]), "dynamic VRAM does not work on this machine"
    comfy.model_patcher.CoreModelPatcher = comfy.model_patcher.ModelPatcherDynamic
    comfy.memory_management.aimdo_enabled = True


def pytest_configure(config):
    from flawsmith.core.comfy.start import start

    start(cpu=not config.getoption("--gpu"))
    if config.getoption("--dynamic-vram"):
        _use_dynamic_vram()
