"""The SD 1.5 workflows at 512 px, on a full-size checkpoint of random weights. Prints time and peak memory."""

import time

import comfy.sd
import comfy.supported_models
import psutil
import pytest
import torch
from comfy.ldm.models.autoencoder import AutoencoderKL
from comfy_server import serving, set_inputs
from parity_weights import parameter
from safetensors.torch import save_file

from flawsmith.host.checkpoints import INPAINTING_FILES, SD15_FILES
from flawsmith.host.sandbox import INPUT_WEIGHT, SD15_TOPOLOGY

VAE = {"ch": 128, "ch_mult": [1, 2, 4, 4], "num_res_blocks": 2, "attn_resolutions": [], "resolution": 256}
VAE |= {"in_channels": 3, "out_ch": 3, "z_channels": 4, "double_z": True}


@pytest.fixture(scope="module")
def base(request, tmp_path_factory):
    if not request.config.getoption("--full-size"):
        pytest.skip("needs --full-size, 12 GB of memory and some minutes")
    config = comfy.supported_models.SD15(SD15_TOPOLOGY | {"model_channels": 320, "context_dim": 768})
    config.set_inference_dtype(torch.float16, None)
    parts = {
        "model.diffusion_model.": config.get_model({}).diffusion_model,
        "cond_stage_model.transformer.": comfy.sd.CLIP(config.clip_target()).cond_stage_model.clip_l.transformer,
        "first_stage_model.": AutoencoderKL(embed_dim=4, ddconfig=VAE),
    }
    weights = {
        prefix + name: parameter(name, tuple(value.shape)).half()
        for prefix, module in parts.items()
        for name, value in module.state_dict().items()
    }
    folder = tmp_path_factory.mktemp("full_size")
    files = [folder / "models" / "checkpoints" / names[0] for names in (SD15_FILES, INPAINTING_FILES)]
    files[0].parent.mkdir(parents=True)
    save_file(weights, files[0])
    first = f"model.diffusion_model.{INPUT_WEIGHT}"
    save_file(weights | {first: parameter(INPUT_WEIGHT, (320, 9, 3, 3)).half()}, files[1])
    del weights, parts
    yield folder
    for file in files:
        file.unlink()


@pytest.mark.parametrize("name", ["o2mag_one_node.json", "o2mag_stage_by_stage.json", "driftremover.json"])
def test_full_size(base, name):
    with serving(base) as server:
        prompt = set_inputs(server.prompt_from(name), steps=4, ago_steps=2, repeats=1, count=1)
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
