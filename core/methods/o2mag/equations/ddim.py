"""DDIM inversion and sampling, on a sampler's x = clean + sigma * noise."""

from collections.abc import Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ....diffusion.schedule import Denoiser, Steer, c_in, require_finite, uniform_sigmas
from ....errors import InputError

_SAME_SIGMA = 1e-4


def schedule(training_sigmas: Tensor, steps: int) -> Tensor:
    """Sigmas at timesteps 981, 961 ... 1 for 50 steps, and then at timestep 0, where the clean latent stands."""
    return torch.cat([uniform_sigmas(training_sigmas, steps), training_sigmas[:1]])


def skipped_steps(steps: int, start: float) -> int:
    """How many steps a run leaves out by starting that far down its schedule. At least one step is left."""
    return min(round(start * steps), steps - 1)


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One image's latents at each of `sigmas`, noisiest first."""

    sigmas: Tensor
    latents: Tensor

    @property
    def clean(self) -> Tensor:
        """The image's own latent, as a batch of one."""
        return self.latents[-1:] * c_in(self.sigmas[-1])

    @property
    def grid(self) -> torch.Size:
        """The latents' height and width."""
        return self.latents.shape[2:]

    def require(self, sigmas: Tensor, x: Tensor) -> None:
        """Refuse a sampling run of another size, or with sigmas that this trajectory lacks."""
        if x.shape[1:] != self.latents.shape[1:]:
            height, width = x.shape[-2:]
            rows, columns = self.latents.shape[-2:]
            raise InputError(
                f"The latent being sampled is {width} x {height} cells, but an inverted one is {columns} x {rows}. "
                "Give both photos one size, as Focus on Defect does, and start from DDIM Invert's start latent."
            )
        stored = torch.isclose(sigmas.float().cpu()[:, None], self.sigmas, rtol=_SAME_SIGMA).any(dim=1)
        if not stored.all():
            raise InputError(
                f"The sampler asks for sigma {sigmas.cpu()[~stored][0]:.4f}, which the {len(self.sigmas) - 1}-step "
                "trajectory lacks. Give every DDIM Invert the same steps, and sample with its sigmas "
                "(in a KSampler: the ddim_uniform scheduler and the same steps, which must divide 1000)."
            )


class Trajectories:
    """A batch of trajectories that have the same sigmas. They move to a device once, and not at every step."""

    def __init__(self, paths: Sequence[Trajectory]) -> None:
        self.sigmas = paths[0].sigmas
        self._latents = torch.stack([path.latents for path in paths], dim=1)

    def __len__(self) -> int:
        return self._latents.shape[1]

    def at(self, sigma: float, device: torch.device) -> Tensor:
        """The latents at a stored sigma. Between two, where second-order samplers look, they are interpolated."""
        self._latents = self._latents.to(device)
        sigmas = self.sigmas.tolist()
        below = min(max(sum(stored > sigma for stored in sigmas), 1), len(sigmas) - 1)
        above = below - 1
        weight = (sigma - sigmas[below]) / (sigmas[above] - sigmas[below])
        return self._latents[below].lerp(self._latents[above], min(max(weight, 0), 1))


def invert(denoise: Denoiser, latents: Tensor, sigmas: Tensor) -> list[Trajectory]:
    """Climb the schedule from each clean latent of a batch, and keep every step."""
    x = latents / c_in(sigmas[-1])
    path = [x]
    for sigma, sigma_next in pairwise(sigmas.flip(0)):
        # The authors show the UNet the current z with the next, noisier timestep.
        x_next_scale = x * c_in(sigma) / c_in(sigma_next)
        noise = (x_next_scale - denoise(x_next_scale, sigma_next)) / sigma_next
        x = x + (sigma_next - sigma) * noise
        path.append(x)
    noisiest_first = require_finite(torch.stack(path[::-1], dim=1)).cpu()
    return [Trajectory(sigmas.cpu(), one_image.clone()) for one_image in noisiest_first]


def noised(latent: Tensor, sigmas: Tensor, noise: Tensor) -> Trajectory:
    """A cheap stand-in for an inversion: one latent with more and more of the same noise."""
    noisy = latent + sigmas[:-1].view(-1, 1, 1, 1) * noise
    return Trajectory(sigmas, torch.cat([noisy, latent / c_in(sigmas[-1])]))


def ending_at(path: Trajectory, latent: Tensor) -> Trajectory:
    """Shift a whole trajectory so that it leads to another clean latent, as a cut-paste start needs."""
    return Trajectory(path.sigmas, path.latents + (latent - path.clean))


def renoised(path: Trajectory, cells: Tensor, noise: Tensor) -> Trajectory:
    """Start these cells from fresh noise. Without that, a photo and a mask always give the same result."""
    latents = path.latents.clone()
    fresh = latents[-1] + path.sigmas[0] * noise
    latents[0] = torch.where(cells, fresh, latents[0])
    return Trajectory(path.sigmas, latents)


def sample(
    denoise: Denoiser, x: Tensor, sigmas: Tensor, backgrounds: Trajectories, target: Tensor, steer: Steer
) -> Tensor:
    """DDIM sampling. After each step, the cells outside `target` are put back on their background's trajectory."""
    target = target.to(x.device)
    sigma_values = sigmas.tolist()  # read from the device once, and not at every step
    for step, (sigma, sigma_next) in enumerate(pairwise(sigmas)):
        x = steer(x, sigma, sigma_next)
        denoised = denoise(x, sigma)
        x = denoised.lerp(x, sigma_next / sigma)
        background = backgrounds.at(sigma_values[step + 1], x.device)
        x = torch.where(target, x, background.to(x))
    # A run that stops early hands x on to the next sampler as it is.
    reached_clean = torch.isclose(sigmas[-1].cpu(), backgrounds.sigmas[-1], rtol=_SAME_SIGMA)
    return require_finite(x * c_in(sigmas[-1]) if reached_clean else x)
