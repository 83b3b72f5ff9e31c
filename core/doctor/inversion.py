"""Checks that sampling from a photo's inversion comes back to that photo."""

import torch

from ..comfy import autoencoder, prompt
from ..comfy.model import Checkpoint
from ..data.photos import Photo
from ..methods.o2mag import inversion, sampler
from ..progress import Progress
from .report import Finding
from .specimen import defect_window

LIMIT = 0.5
"""The largest error that passes, as a share of the photo's contrast. A flat picture of its mean colour scores 1."""


def check(checkpoint: Checkpoint, steps: int, progress: Progress) -> Finding:
    model, clip, vae = checkpoint
    photo = defect_window(checkpoint)
    latent = autoencoder.encode(vae, photo[None])
    empty = prompt.encode(clip, "")
    progress.expect(2 * steps)
    paths = inversion.invert(model, latent, empty, inversion.schedule(model, steps), progress)
    everywhere = torch.ones(photo.shape[:2], dtype=torch.bool)  # so that no cell is copied from the trajectory
    returned = sampler.redraw(model, paths, [everywhere], empty, empty, guidance=1.0, progress=progress)

    through_vae, through_both = (autoencoder.decode(vae, one) for one in (latent, returned))
    contrast = (photo - photo.mean((0, 1))).norm()
    vae_error, error = (float((one - photo).norm() / contrast) for one in (through_vae, through_both))
    pictures = {"photo": photo, "through the VAE": through_vae, "inverted and sampled": through_both}
    return Finding(
        error <= LIMIT,
        f"After {steps} steps each way, the photo is off by {error:.0%} of its contrast, and {LIMIT:.0%} is allowed. "
        f"The VAE alone leaves it off by {vae_error:.0%}.",
        {title: Photo.of(pixels).image() for title, pixels in pictures.items()},
    )
