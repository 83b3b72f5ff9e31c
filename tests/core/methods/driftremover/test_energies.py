"""AAR's and APO's mathematics, and their gradients against finite differences."""

from functools import partial

import pytest
import torch
from hypothesis import given
from models import narrow_model, random
from shapes import box, masks
from torch.distributions import Normal, kl_divergence

from flawsmith.core.comfy import passes, reading
from flawsmith.core.comfy.gradient import value_and_gradient
from flawsmith.core.comfy.guides import SamplerState
from flawsmith.core.comfy.model import training_sigmas
from flawsmith.core.comfy.prompt import Phrase
from flawsmith.core.diffusion.maps import LayerMap, soft_map
from flawsmith.core.diffusion.schedule import c_in
from flawsmith.core.methods.driftremover.config import DescentConfig, DriftRemoverConfig
from flawsmith.core.methods.driftremover.equations import ddpm, energies
from flawsmith.core.methods.driftremover.guidance import AttentionRefinement, PatternOptimization
from flawsmith.tools.benchmarks import literal

CELLS = box((16, 12), 3, 2, 8, 7)
PAPER = DriftRemoverConfig()
SIGMA, SIGMA_NEXT = torch.tensor(1.0), torch.tensor(0.5)


def check_slopes(function, gradient, z, step):
    """Along the gradient, and along directions that are partly random."""
    for seed in range(4):
        stray = random(seed, *z.shape)
        direction = gradient / gradient.norm() + seed * stray / stray.norm()
        slope = (function(z + step * direction) - function(z - step * direction)) / (2 * step)
        assert float(slope) == pytest.approx(float((gradient * direction).sum()), rel=0.02)


@pytest.mark.parametrize("inpainting", [False, True], ids=["4 channels", "9 channels"])
def test_aars_gradient_agrees_with_finite_differences(inpainting):
    model = narrow_model(inpainting=inpainting)
    defect, good = (Phrase([[random(seed, 1, 77, 64), {}]], (1, 2)) for seed in (1, 2))
    z, sigma = random(3, 1, 4, 16, 12), training_sigmas(model)[801]
    concat = random(4, 1, 5, 16, 12) if inpainting else None
    with passes.loaded(model, z.shape) as unet:

        def attention(point, phrase=defect):
            return reading.word_maps(unet, point / c_in(sigma), sigma, phrase, concat)[0]

        refined = (attention(z) > 0.4) & (attention(z, good) > 0.4) & CELLS
        assert 0 < refined.sum() < CELLS.sum()
        inside, outside = attention(z)[refined].mean(), attention(z)[~refined].mean()
        weight = (1 - inside) / (1 - inside + outside)

        def written_out(point):
            heat = attention(point)
            return weight * (1 - heat[refined].mean()) + (1 - weight) * heat[~refined].mean()

        energy = AttentionRefinement(PAPER.aar, defect, good, 0.4).energy(SamplerState(unet, CELLS[None], concat))(
            z, sigma
        )
        value, gradient = value_and_gradient(energy, z)
        assert float(value) == pytest.approx(float(written_out(z)), rel=1e-4)
        check_slopes(written_out, gradient, z, 0.01)


def test_aars_moves_lower_its_energy(inpainting):
    model, clip, _ = inpainting
    guide = AttentionRefinement(
        PAPER.aar, *(Phrase.of(clip, word, word) for word in ("hole", "metal")), PAPER.mask_threshold
    )
    z, (sigma, sigma_next) = random(0, 1, 4, 16, 12), training_sigmas(model)[[701, 651]]
    with passes.loaded(model, z.shape) as unet:
        concat = torch.cat([CELLS[None, None], torch.zeros_like(z)], 1)
        energy = guide.energy(SamplerState(unet, CELLS[None], concat))(z, sigma)
        assert energy(z) > energy(
            energies.descend(partial(value_and_gradient, energy), z, sigma, sigma_next, guide.descent)
        )


def test_apos_gradient_agrees_with_finite_differences(narrow):
    z, sigma = random(1, 1, 4, 16, 12), training_sigmas(narrow)[201]
    guide = PatternOptimization.of(PAPER.apo, 5 * random(2, 2, 4, 16, 12) + 3, torch.stack([CELLS, ~CELLS]))
    energy = guide.energy(SamplerState(narrow.model, CELLS[None], None))(z, sigma)
    _, gradient = value_and_gradient(energy, z)
    check_slopes(energy, gradient, z, 0.02)
    assert not gradient[..., ~CELLS].any()


def test_apos_energy_is_the_kl_divergence_from_the_real_side():
    real, made = random(1, 50_000, 36) * 0.5 + 1, random(2, 50_000, 36) * 2
    expected = kl_divergence(Normal(real.mean(0), real.std(0)), Normal(made.mean(0), made.std(0))).sum()
    assert float(energies.pattern_energy(energies.Pattern.of(real), made)) == pytest.approx(float(expected), rel=1e-3)


def test_noised_real_statistics_match_a_noised_real_latent():
    real, sigma = random(1, 50_000, 36) * 0.3 + 1, torch.tensor(0.7)
    noisy = (real + sigma * random(2, 50_000, 36)) * c_in(sigma)
    assert energies.pattern_energy(energies.Pattern.of(real).noised(sigma), noisy) < 0.01


@given(masks(sides=(3, 24)))
def test_any_region_has_patches_and_a_finite_gradient(cells):
    flat = torch.ones(1, 4, *cells.shape)
    real = energies.Pattern.of(energies.patches(-flat, cells[None])).noised(torch.tensor(0.03))
    value, gradient = value_and_gradient(
        lambda z: energies.pattern_energy(real, energies.patches(z, cells[None])), flat
    )
    assert value.isfinite()
    assert gradient[..., cells].sum() > 0


def test_patches_lie_wholly_in_a_region_that_has_room():
    assert torch.equal(energies.patches(CELLS.expand(1, 4, -1, -1).float(), CELLS[None]), torch.ones(6 * 5, 36))


def test_an_empty_refined_mask_becomes_the_coarse_one():
    assert torch.equal(energies.refined_mask((~CELLS).float(), torch.ones(16, 12), CELLS, 0.7), CELLS)


@pytest.mark.parametrize("coarse", [CELLS, torch.ones_like(CELLS)], ids=["a box", "the whole latent"])
@pytest.mark.parametrize("share", [0.0, 0.2])
def test_a_flat_map_moves_nothing(coarse, share):
    def energy(shares):
        heat = soft_map([LayerMap(2, shares)], (16, 12))[0]
        return energies.attention_energy(heat, energies.refined_mask(heat.detach(), heat.detach(), coarse, 0.7))

    value, gradient = value_and_gradient(energy, torch.full((1, 8, 6), share))
    assert value == 1
    assert not gradient.any()


def test_a_perfect_map_has_no_energy():
    assert energies.attention_energy(CELLS.float(), CELLS) == 0


def test_the_step_size_comes_from_the_sampling_steps_alpha(narrow):
    sigmas = ddpm.schedule(training_sigmas(narrow), 20)
    alpha = literal.ALPHAS[951] / literal.ALPHAS[901]
    assert float(energies.step_size(*sigmas[:2])) == pytest.approx(float((1 - alpha) / alpha), rel=1e-4)
    assert float(energies.step_size(*sigmas[:2])) == pytest.approx(0.72, abs=0.005)


@pytest.mark.parametrize(("threshold", "moves"), [(0, 5), (0.1, 2), (2, 0)])
def test_descent_stops_under_the_threshold(threshold, moves):
    descent = DescentConfig(threshold=threshold, strength=0.5 / float(energies.step_size(SIGMA, SIGMA_NEXT)))
    z = energies.descend(lambda z: (z.square().sum(1), z), torch.ones(1, 1), SIGMA, SIGMA_NEXT, descent)
    assert float(z) == pytest.approx(0.5**moves)


def test_no_move_is_larger_than_the_noise_left():
    z = energies.descend(
        lambda z: (z.sum(1), 1e6 * z), torch.tensor([[1.0, 0.5]]), SIGMA, SIGMA_NEXT, DescentConfig(repeats=1)
    )
    assert z[0].tolist() == pytest.approx([1 - 0.5**0.5, 0.5 - 0.5**1.5])
