"""The SD 1.5 workflows at 512 px, on a full-size checkpoint of random weights. Prints time and peak memory."""

import time

import psutil
import pytest
from comfy_server import serving, set_inputs
from safetensors.torch import save_file

from flawsmith.core.comfy.checkpoints import INPAINTING_FILES, SD15_FILES
from flawsmith.tools.benchmarks.full_size import random_weights


@pytest.fixture(scope="module")
def base(request, tmp_path_factory):
    if not request.config.getoption("--full-size"):
        pytest.skip("needs --full-size, 12 GB of memory and some minutes")
    folder = tmp_path_factory.mktemp("full_size")
    files = [folder / "models" / "checkpoints" / names[0] for names in (SD15_FILES, INPAINTING_FILES)]
    files[0].parent.mkdir(parents=True)
    for file, inpainting in zip(files, (False, True), strict=True):
        save_file(random_weights(inpainting=inpainting), file)
    yield folder
    for file in files:
        file.unlink()


@pytest.mark.parametrize(
    "name", ["defect_o2mag_one_node.json", "defect_o2mag_stage_by_stage.json", "defect_driftremover.json"]
)
def test_full_size(base, name):
    with serving(base) as server:
        prompt = set_inputs(server.prompt_from(name), steps=4, value=4, ago_steps=2, repeats=1, count=1)
        if name == "defect_o2mag_one_node.json":
            set_inputs(prompt, check_labels=False)  # random weights draw noise, which the check would reject
        for node in prompt.values():
            if steps := {"FlawsmithOptimizePrompt": 2, "FlawsmithLearnDefectToken": 1}.get(node["class_type"]):
                node["inputs"]["steps"] = steps
        started, peak = time.monotonic(), 0
        job, process = server.queue(prompt), psutil.Process(server.process.pid)
        while not server.request(f"history/{job}") and time.monotonic() - started < 1800:
            peak = max(peak, process.memory_info().rss)
            time.sleep(0.05)
        print(f"{name}: {time.monotonic() - started:.0f} s, peak {peak / 1e9:.1f} GB")
        (image,), (label,) = server.saved_by(job)
    assert image.shape == label.shape == (384, 384, 3)
    assert label.any()
