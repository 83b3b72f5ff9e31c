"""DDIM inversion and sampling on x = z * sqrt(1 + sigma^2), where z is what the UNet sees."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from itertools import pairwise

import torch
from torch import Tensor

from ....errors import InputError

Denoiser = Callable[[Tensor, Tensor], Tensor]
"""From x and its sigma to the predicted clean latent."""

Steer = Callable[[Tensor, Tensor, Tensor], Tensor]
"""From x, its sigma and the next one to the x that the step starts from."""

_SAME_SIGMA = 1e-4


def schedule(levels: Tensor, steps: int) -> Tensor:
    """Sigmas at timesteps 981, 961 ... 1 for 50 steps, then at timestep 0, where the clean latent stands."""
    timesteps = torch.arange(steps - 1, -1, -1) * (len(levels) // steps) + 1
    return torch.cat([levels[timesteps], levels[:1]])


def spread(sigma: Tensor) -> Tensor:
    return (1 + sigma**2).sqrt()


@dataclass(frozen=True, eq=False)
class Trajectory:
    """One image's latents at each of `sigmas`, noisiest first."""

    sigmas: Tensor
    latents: Tensor

    def at(self, sigma: float) -> Tensor:
        """Exact at a stored level, and linear between two, where second-order samplers look."""
        lower = int((self.sigmas > sigma).sum().clamp(1, len(self.sigmas) - 1))
        high, low = self.sigmas[lower - 1 : lower + 1].tolist()
        return self.latents[lower].lerp(self.latents[lower - 1], min(max((sigma - low) / (high - low), 0), 1))[None]

    def require(self, sigmas: Tensor, x: Tensor) -> None:
        """Refuse a run with other noise levels or another size."""
        if x.shape[1:] != self.latents.shape[1:]:
            (height, width), (rows, columns) = x.shape[-2:], self.latents.shape[-2:]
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


def invert(denoise: Denoiser, latent: Tensor, sigmas: Tensor) -> list[Trajectory]:
    """Climb the schedule with each row of `latent`. A step asks for the noise in z at the upper level's timestep."""
    path = [latent * spread(sigmas[-1])]
    for low, high in pairwise(sigmas.flip(0)):
        seen = path[-1] * spread(high) / spread(low)
        noise = (seen - denoise(seen, high)) / high
        path.append(path[-1] + (high - low) * noise)
    return [Trajectory(sigmas.cpu(), row.clone()) for row in finite(torch.stack(path[::-1], dim=1)).cpu()]


def noised(latent: Tensor, sigmas: Tensor, noise: Tensor) -> Trajectory:
    """In place of an inversion: one latent with more and more of the same noise."""
    return Trajectory(sigmas, torch.cat([latent + sigmas[:-1].view(-1, 1, 1, 1) * noise, latent * spread(sigmas[-1])]))


def sample(
    denoise: Denoiser, x: Tensor, sigmas: Tensor, backgrounds: Sequence[Trajectory], target: Tensor, steer: Steer
) -> Tensor:
    """DDIM, with the cells outside `target` put back on the backgrounds' paths after each step."""
    target = target.to(x.device)
    for (high, low), level in zip(pairwise(sigmas), sigmas[1:].tolist(), strict=True):
        x = steer(x, high, low)
        x = denoise(x, high).lerp(x, low / high)
        x = torch.where(target, x, torch.cat([path.at(level) for path in backgrounds]).to(x))
    finished = torch.isclose(sigmas[-1].cpu(), backgrounds[0].sigmas[-1], rtol=_SAME_SIGMA)
    return finite(x / spread(sigmas[-1]) if finished else x)


def finite(latents: Tensor) -> Tensor:
    if not latents.isfinite().all():
        raise InputError("The model gave NaN or infinite values. Check its file and LoRAs, or run it in fp32.")
    return latents
