"""The product's host path against the O2MAG authors' outputs, and a whole run against the literal loop."""

from types import SimpleNamespace

import comfy.sample
import comfy.samplers
import pytest
import torch
from graph import SCALE, Case
from models import conditioning, encoded, narrow_model, relative_error
from safetensors.torch import load_file

from flawsmith.benchmarks import literal
from flawsmith.host import ago, dae, inversion, passes, triag
from flawsmith.host.model import noise_levels
from flawsmith.host.progress import Progress
from flawsmith.methods import ddim
from flawsmith.methods.settings import DEFAULT

TOLERANCE = 1e-3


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
    (trajectory,) = inversion.invert(model, latent, conditioning(case.empty), sigmas, Progress(model, 50))
    check("inversion", trajectory.latents[:1] / ddim.spread(trajectory.sigmas[0]), getattr(case, f"{photo}_inverted"))


def test_every_stored_step(case, model):
    sigmas = ddim.schedule(noise_levels(model), 50)

    def trajectory(stored):
        latents = torch.zeros(51, *stored.shape[1:])
        latents[case.steps] = stored
        return ddim.Trajectory(sigmas, latents * ddim.spread(sigmas).view(-1, 1, 1, 1))

    reference = triag.Branch(trajectory(case.reference_at), encoded(case.reference_cond), case.reference_mask > 0.5)
    normal = triag.Branch(trajectory(case.normal_at), encoded(case.normal_cond), case.target_mask > 0.5)
    patched = dae.patch(
        triag.patch(model, reference, [normal], DEFAULT), [normal.mask], case.defect_tokens.tolist(), DEFAULT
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
    with passes.loaded(model, case.reference_latent.shape, backward=True) as unet:
        objective = ago.Objective(
            unet, case.reference_latent, encoded(case.positive), encoded(case.negative), DEFAULT.guidance
        )
        loss, gradient = objective(case.positive, noise_levels(model)[int(case.ago_timestep)], case.ago_noise)
    check("AGO loss", loss, case.ago_loss)
    check("AGO gradient", gradient, case.ago_gradient)


@pytest.mark.parametrize(("shape", "steps"), [((16, 16), 50), ((13, 21), 10)])
def test_whole_run_matches_the_literal_loop(narrow, sandbox, shape, steps):
    case = Case(narrow, sandbox.clip, shape, steps)
    actual = case.sample(case.dae(case.triag(narrow)))
    check("final latent", actual, literal.run(narrow.model.diffusion_model, case, steps))
    torch.testing.assert_close(actual[..., ~case.target_mask], case.normal_latent[..., ~case.target_mask])
