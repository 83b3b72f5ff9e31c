"""Focus, Paste Back and the check, through SD 1.5's own autoencoder at 512 px. Run with --real-vae, and -s for figures.

With --photos, the materials are real ones. The autoencoder's results are kept in pytest's cache.
"""

from collections import Counter
from functools import partial

import drawn_materials
import pytest
import real_photos
import real_vae
import stand_ins
from models import random

from flawsmith.core.comfy import autoencoder
from flawsmith.core.compositing.cutout import Cutout, ModelOutput
from flawsmith.core.compositing.focus import window_for, zoom_for
from flawsmith.core.compositing.verdict import Kept
from flawsmith.core.diffusion.cells import touched
from flawsmith.core.methods.o2mag import decoding


@pytest.fixture
def autoencode(request):
    if not request.config.getoption("--real-vae"):
        pytest.skip("needs --real-vae")
    return partial(real_vae.autoencode, request.config.cache.mkdir("real_vae"))


def require_targets(name, materials, autoencode, passes):
    tried, kept = Counter(), Counter()
    for seed, material in enumerate(materials):
        reference = stand_ins.reference_check(material)
        for stand_in, cutout, output in stand_ins.tries(material, autoencode, seed, passes):
            tried[stand_in] += 1
            kept[stand_in] += isinstance(reference.of_try(cutout.good, *cutout.blend(output)), Kept)
    print(f"\n{name}: kept", *(f"{kept[one]} of {tried[one]} {one};" for one in tried))
    assert kept["empty"] <= 0.05 * tried["empty"]
    assert kept["perfect"] >= 0.9 * tried["perfect"]


@pytest.mark.parametrize("name", real_photos.NAMES)
def test_on_real_photos_perfect_tries_are_kept_and_empty_ones_are_not(name, autoencode, request):
    folder = request.config.getoption("--photos")
    if folder is None:
        pytest.skip("needs --photos")
    require_targets(name, real_photos.materials(folder, name), autoencode, passes=2 if name == "tile" else 3)


@pytest.mark.parametrize("name", drawn_materials.NAMES)
def test_on_drawn_materials_perfect_tries_are_kept_and_empty_ones_are_not(name, autoencode, request):
    if request.config.getoption("--photos"):
        pytest.skip("--photos takes the place of the drawn materials")
    require_targets(name, [drawn_materials.material(name)], autoencode, passes=2)


@pytest.mark.parametrize("name", ["kolektor", "tile"])
def test_decoding_a_crop_keeps_most_of_a_redrawing(name, autoencode, request):
    """The model's change is a stand-in: the defect's latent, mixed with its own reverse and with noise."""
    folder = request.config.getoption("--photos")
    if folder is None:
        pytest.skip("needs --photos")
    material = real_photos.materials(folder, name)[0]
    window = window_for(material.mask, zoom_for(material.mask, 512, 8))
    cutout = Cutout(window.alone(), material.photo[window.box], material.mask[window.box])
    pixels, mask, *_ = cutout.model_input(0)
    vae = real_vae.load()
    start = autoencoder.encode(vae, pixels[None])
    result, cells = start.clone(), touched(mask, start.shape[2:])
    defect = start[0][:, cells]
    result[0][:, cells] = defect.lerp(defect.flip(1), 0.3) + 0.3 * defect.std() * random(0, *defect.shape)

    whole, _ = cutout.blend(ModelOutput(autoencoder.decode(vae, result), autoencode(pixels)))
    cropped, _ = cutout.blend(decoding.round_the_mask(vae, result, start, pixels, mask))
    change, error = (255 * float((whole - other)[cutout.mask].abs().mean()) for other in (cutout.good, cropped))
    print(f"\n{name}: the crop is {error:.1f} levels off a change of {change:.1f}")
    assert error < change / 3
