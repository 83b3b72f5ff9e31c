"""AAR, APO and the samplers that run them, wired from the nodes."""

from itertools import pairwise

import pytest
import torch
from comfy_extras.nodes_custom_sampler import DisableNoise
from graph import SCALE, Case, Fill, execute
from models import batch_sizes, narrow_model, random, relative_error, watching
from shapes import box

import nodes as host_nodes
from flawsmith.core.comfy import prompt
from flawsmith.core.errors import InputError
from flawsmith.core.methods.driftremover.equations import energies
from flawsmith.nodes import BackgroundSampler, PatternOptimization
from flawsmith.tools.benchmarks import literal

CELLS = box((12, 16), 3, 5, 6, 7)


@pytest.fixture(scope="module", params=[False, True], ids=["4 channels", "9 channels"])
def fill(request, sandbox):
    with torch.inference_mode():
        return Fill(narrow_model(inpainting=request.param), sandbox.clip, sandbox.vae)


def written_out(fill, seed, steps):
    """DDPM with the latent blend, in the paper's own symbols."""
    unet, noise = fill.model.model.diffusion_model, torch.Generator().manual_seed(~seed % 2**64)
    blanked = fill.vae.encode(torch.where(fill.mask[..., None] > 0, 0.5, fill.image)) * SCALE
    extra = torch.cat([CELLS[None, None], blanked], 1)[:, : unet.in_channels - 4]
    good, contexts = fill.vae.encode(fill.image) * SCALE, [prompt.encode(fill.clip, t)[0][0] for t in ("", "hole")]
    timesteps = list(range(1, 1000, 1000 // steps))[::-1]
    z = random(seed, 1, 4, 12, 16) * (1 - literal.ALPHAS[timesteps[0]]).sqrt()
    for t, following in pairwise([*timesteps, None]):
        now, then = literal.ALPHAS[t], literal.ALPHAS[following] if following else torch.tensor(1.0)
        negative, positive = (literal.predict(unet, torch.cat([z, extra], 1), t, context) for context in contexts)
        beta, fresh = 1 - now / then, torch.randn(z.shape, generator=noise)
        z = (z - beta / (1 - now).sqrt() * (negative + 3.5 * (positive - negative))) / (1 - beta).sqrt()
        z = z + (beta * (1 - then) / (1 - now)).sqrt() * fresh
        z = torch.where(CELLS, z, then.sqrt() * good + (1 - then).sqrt() * fresh)
    return z / SCALE


def test_zero_strengths_give_unguided_ddpm(fill):
    unguided = fill.sample(seed=4)["samples"]
    assert torch.equal(fill.sample(fill.apo(strength=0, guidance=fill.aar(strength=0)), seed=4)["samples"], unguided)
    assert relative_error(unguided, written_out(fill, 4, 5)) < 1e-3


@pytest.mark.slow
def test_guides_stack_in_either_order_and_keep_the_background(fill):
    guides = (), fill.aar(), fill.apo(), fill.apo(guidance=fill.aar()), fill.aar(guidance=fill.apo())
    *different, swapped = (fill.sample(guidance)["samples"] for guidance in guides)
    assert torch.equal(different[-1], swapped)
    assert len({latent.numpy().tobytes() for latent in different}) == 4
    assert torch.allclose(swapped[..., ~CELLS], fill.vae.encode(fill.image)[..., ~CELLS], atol=1e-5)


def test_aar_stops_at_its_last_layer_and_apo_runs_no_unet(fill):
    unet = fill.model.model.diffusion_model
    with batch_sizes(unet) as started, batch_sizes(unet.output_blocks[9][0]) as finished:
        fill.sample(fill.apo(guidance=fill.aar(threshold=0)), steps=20)
    assert started == ([1] * (1 + 5) + [2]) * 8 + [2] * 12  # timesteps 951 to 601
    assert finished == [2] * 20


@pytest.mark.parametrize("column", [0, 21, 63])
def test_a_one_pixel_line_survives(fill, column):
    thin = Fill(fill.model, fill.clip, fill.vae)
    thin.mask = box((48, 64), 8, column, 30, 1)[None].float()
    cells, inputs = box((12, 16), 2, column // 4, 8, 1), []
    # The host's own conditioning loses the line, and must not matter.
    prompts = [prompt.encode(fill.clip, "hole")] * 2
    positive = host_nodes.InpaintModelConditioning().encode(*prompts, thin.image, fill.vae, thin.mask, False)[0]
    with watching(fill.model.model.diffusion_model, inputs.append):
        latent = thin.sample(thin.apo(guidance=thin.aar(repeats=1)), positive=positive)["samples"]
    assert torch.equal((latent - fill.vae.encode(thin.image)).abs().amax(1)[0] > 1e-4, cells)
    assert all(x.shape[1] == 4 or (x[:, 4] == cells).all() for x in inputs)


def test_each_latent_of_a_batch_is_guided(fill):
    start = {"samples": torch.zeros(2, 4, 12, 16)}
    plain, guided = (fill.sample(guidance, start=start)["samples"] for guidance in ((), fill.aar(repeats=1)))
    assert (plain != guided).flatten(1).any(1).all()


def test_guidance_in_fp16(sandbox):
    fills = [Fill(narrow_model(dtype=dtype), sandbox.clip, sandbox.vae) for dtype in (torch.float16, torch.float32)]
    half, full = (fill.sample(fill.aar(repeats=1, level=255), steps=2)["samples"] for fill in fills)
    assert relative_error(half, full) < 0.03


def test_apo_steers_o2mags_sampler_too(narrow, sandbox):
    case = Case(narrow, sandbox.clip)
    case.target_mask = box((16, 16), 4, 4, 8, 8)
    mask, real = case.pixels(case.target_mask), 10 * case.reference_latent + 20
    guidance = execute(PatternOptimization, real={"samples": real / SCALE}, real_masks=mask)[0]
    pattern = energies.Pattern.of(energies.patches(real, case.target_mask[None]))

    def distance(guides):
        sampler = execute(BackgroundSampler, normal=case.normal[0], target_mask=mask, guidance=guides)[0]
        made = case.sample(case.triag(narrow), sampler=sampler)
        return energies.pattern_energy(pattern, energies.patches(made, case.target_mask[None]))

    assert distance(guidance) < distance(())


@pytest.mark.parametrize(
    ("act", "message"),
    [
        (lambda fill: fill.sample(noise=DisableNoise.execute().args[0]), "RandomNoise"),
        (lambda fill: fill.sample(start={"samples": torch.zeros(1, 4, 8, 8)}), "8 x 8 cells.* 16 x 12"),
        (lambda fill: fill.aar(start=0.5, end=0.2), "start lies after its end"),
        (lambda fill: fill.aar(defect="embedding:absent"), "not in ComfyUI's embeddings folder"),
        (lambda fill: fill.apo(real_masks=fill.mask.repeat(2, 1, 1)), "1 real latents and 2 masks"),
        (lambda fill: fill.apo(real_masks=torch.zeros(1, 64, 64)), "real_masks is empty"),
    ],
)
def test_wrong_wiring_is_refused_before_any_model_work(fill, act, message):
    with batch_sizes(fill.model.model.diffusion_model) as sizes, pytest.raises(InputError, match=message):
        act(fill)
    assert not sizes
