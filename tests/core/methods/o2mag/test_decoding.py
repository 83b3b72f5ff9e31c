"""A cut-paste start decodes only a crop round its mask."""

import pytest
import torch
from models import random, watching
from shapes import box, speckle

from flawsmith.core.comfy import autoencoder
from flawsmith.core.methods.o2mag import decoding


@pytest.mark.parametrize(("top", "left"), [(0, 0), (52, 70), (112, 144)])
def test_the_crop_gives_the_whole_windows_change_for_less_work(sandbox, top, left):
    pixels, mask = speckle((128, 160)), box((128, 160), top, left, 16, 16)
    start = autoencoder.encode(sandbox.vae, pixels[None])
    result = start + 0.2 * random(0, *start.shape) * mask[::4, ::4]
    whole = autoencoder.decode(sandbox.vae, result) - autoencoder.decode(sandbox.vae, start)
    decoded = []
    with watching(sandbox.vae.first_stage_model.decoder, lambda latent: decoded.append(latent.numel())):
        output = decoding.round_the_mask(sandbox.vae, result, start, pixels, mask)
    assert whole[mask].abs().mean() > 0.02
    torch.testing.assert_close((output.generated - output.untouched)[mask], whole[mask], atol=1e-4, rtol=0)
    assert sum(decoded) == start.numel() / 2
