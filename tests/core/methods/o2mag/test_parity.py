"""The product's host path against the O2MAG authors' outputs, and a whole run against the literal loop."""

from types import SimpleNamespace

import comfy.sample
import comfy.samplers
import pytest
import torch
from graph import SCALE, Case
from models import bare_unet, conditioning, encoded, narrow_model, relative_error
from safetensors.torch import load_file
from shapes import box, speckle

from flawsmith.core.comfy import autoencoder, passes, prompt
from flawsmith.core.comfy.model import LATENT_SIDE, Checkpoint, training_sigmas
from flawsmith.core.compositing.cutout import ModelInput
from flawsmith.core.data import memory
from flawsmith.core.data.photos import Photo
from flawsmith.core.data.sets import DefectSet
from flawsmith.core.diffusion.schedule import c_in
from flawsmith.core.methods.o2mag import O2MAG, ago, dae, inversion, triag
from flawsmith.core.methods.o2mag.config import O2MAGConfig
from flawsmith.core.methods.o2mag.equations import ddim
from flawsmith.core.methods.o2mag.generator import O2MAGGenerator
from flawsmith.core.pipeline.job import Job, JobSettings
from flawsmith.core.progress import Progress
from flawsmith.tools.benchmarks import literal

TOLERANCE = 1e-4
PAPER = O2MAGConfig()


@pytest.fixture(scope="module")
def case(request):
    return SimpleNamespace(**load_file(request.config.getoption("--parity-case")))


@pytest.fixture(scope="module")
def model(case):
    with torch.inference_mode():
        return narrow_model(channels=64, salt=int(case.salt))


def check(name, actual, expected):
    error = relative_error(actual, expected)
    print(f"{name}: relative error {error:.1e}")
    assert error < TOLERANCE, name


@pytest.mark.parametrize("photo", ["reference", "normal"])
def test_inversion(case, model, photo):
    latent = getattr(case, f"{photo}_latent") / SCALE
    sigmas = inversion.schedule(model, 50)
    (trajectory,) = inversion.invert(model, latent, conditioning(case.empty), sigmas, Progress())
    check("inversion", trajectory.latents[:1] * c_in(trajectory.sigmas[0]), getattr(case, f"{photo}_inverted"))


def test_every_stored_step(case, model):
    sigmas = ddim.schedule(training_sigmas(model), 50)

    def trajectory(stored):
        latents = torch.zeros(51, *stored.shape[1:])
        latents[case.steps] = stored
        return ddim.Trajectory(sigmas, latents / c_in(sigmas).view(-1, 1, 1, 1))

    reference = triag.Branch(trajectory(case.reference_at), encoded(case.reference_cond), case.reference_mask > 0.5)
    normal = triag.Branch(trajectory(case.normal_at), encoded(case.normal_cond), case.target_mask > 0.5)
    patched = dae.patch(
        triag.patch(model, [reference], [normal], PAPER), [normal.mask], case.defect_tokens.tolist(), PAPER
    )
    predictions = []

    def predict(denoiser, x, _sigmas, extra_args, **_):
        for step in case.steps:
            x = trajectory(case.target_at).latents[step][None]
            predictions.append((x - denoiser(x, sigmas[step][None], **extra_args))[0] / sigmas[step])
        return x

    zeros = torch.zeros_like(case.normal_latent)
    prompts = conditioning(case.positive), conditioning(case.negative)
    comfy.sample.sample_custom(patched, zeros, 7.5, comfy.samplers.KSAMPLER(predict), sigmas, *prompts, zeros)
    for step, actual, expected in zip(case.steps, predictions, case.guided_noise, strict=True):
        check(f"step {step}", actual, expected)


def test_ago_gradient(case, model):
    with passes.loaded(model, case.reference_latent.shape) as unet:
        objective = ago.Objective(
            unet, case.reference_latent, encoded(case.positive), encoded(case.negative), PAPER.guidance
        )
        loss, gradient = objective(case.positive, training_sigmas(model)[int(case.ago_timestep)], case.ago_noise)
    check("AGO loss", loss, case.ago_loss)
    check("AGO gradient", gradient, case.ago_gradient)


@pytest.mark.parametrize(("shape", "steps"), [pytest.param((16, 16), 50, marks=pytest.mark.slow), ((13, 21), 10)])
def test_whole_run_matches_the_literal_loop(narrow, sandbox, shape, steps):
    case = Case(narrow, sandbox.clip, shape, steps)
    actual = case.sample(case.dae(case.triag(narrow)))
    check("final latent", actual, literal.run(narrow.model.diffusion_model, case, steps))
    torch.testing.assert_close(actual[..., ~case.target_mask], case.normal_latent[..., ~case.target_mask])


def literal_ago(latent, positive, negative, steps):
    """Adam on the guided noise error, with the random draws of seed 0."""
    generator = torch.Generator().manual_seed(0)
    with torch.inference_mode(False), torch.enable_grad():
        unet, context = bare_unet(), positive.clone().requires_grad_()
        adam = torch.optim.Adam([context], lr=3e-3)
        for _ in range(steps):
            timestep = int(torch.randint(1000, (), generator=generator))
            noise, alpha = torch.randn(latent.shape, generator=generator), literal.ALPHAS[timestep]
            z = alpha.sqrt() * latent.clone() + (1 - alpha).sqrt() * noise
            unguided, prompted = (literal.predict(unet, z, timestep, row) for row in (negative.clone(), context))
            adam.zero_grad()
            (unguided + 7.5 * (prompted - unguided) - noise).square().mean().backward()
            adam.step()
    return context.detach()


@pytest.mark.parametrize("ago_steps", [0, 2])
def test_the_generator_that_makes_datasets_matches_the_literal_loop(sandbox, monkeypatch, ago_steps):
    """Two masks share a window, a third has its own, and a second call reuses the reference's keys."""
    size, steps = (64, 64), 10
    model, (_, clip, vae) = narrow_model(), sandbox
    # Real latents have a deviation near 1. On fainter ones a random UNet amplifies rounding a thousandfold.
    model.model.latent_format.scale_factor = scale = 4.0
    model.set_attachments(LATENT_SIDE, 16)
    real_mask = box(size, 8, 12, 20, 12)
    real = memory.real_defects([speckle(size, spread=0.6) - 0.2 * real_mask[..., None]], [real_mask], Photo.exact)
    first, second = speckle(size, 1, spread=0.6), speckle(size, 2, spread=0.6)
    windows = [
        ModelInput(first, box(size, 36, 16, 4, 40), 1),
        ModelInput(first, box(size, 4, 4, 16, 16), 2),
        ModelInput(second, box(size, 40, 40, 12, 20), 3),
    ]
    config = O2MAGConfig(steps=steps, ago_steps=ago_steps)
    job = Job(DefectSet({"crack": real}, []), O2MAG(config), JobSettings(object="nut", focus=False))
    generator = O2MAGGenerator(config, job.setup(Checkpoint(model, clip, vae)))
    monkeypatch.setattr(autoencoder, "decode", lambda _, latent: latent * scale)  # decoding would clip the differences
    outputs = [*generator.generate("crack", windows[:2]), *generator.generate("crack", windows[2:])]

    def context(text):
        return prompt.encode(clip, text)[0][0]

    case = SimpleNamespace(
        reference_latent=vae.encode(real[0].read()[0].pixels()[None]) * scale,
        reference_mask=real_mask[::4, ::4],
        empty=context(""),
        negative=context(PAPER.negative),
        reference_cond=context("a photo of a nut"),
        normal_cond=context("a photo of a nut with a crack"),
        tokens=[8],
    )
    case.positive = literal_ago(case.reference_latent, case.normal_cond, case.negative, ago_steps)
    for window, output in zip(windows, outputs, strict=True):
        case.normal_latent, case.target_mask = vae.encode(window.pixels[None]) * scale, window.mask[::4, ::4]
        check("final latent", output.generated, literal.run(model.model.diffusion_model, case, steps))
