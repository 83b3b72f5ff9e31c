"""What enlarging a small defect gains and loses in SD 1.5's own autoencoder. Run with --real-vae, --photos and -s."""

import pytest
import real_photos
import real_vae
import torch
from stand_ins import ring

from flawsmith.core.compositing.focus import MAX_ZOOM, Zoom, resize, window_at

SIDE = 256  # a quarter of a 512 px window's cost
ZOOMS = (1, 2, 4, 8)


def middle(mask):
    """The part of a mask that fits the window at every zoom."""
    points = mask.nonzero()
    row, column = points[(points - points.float().mean(0)).norm(dim=1).argmin()].tolist()
    reach = SIDE // max(ZOOMS) // 2 - 4
    box = slice(max(row - reach, 0), row + reach), slice(max(column - reach, 0), column + reach)
    part = torch.zeros_like(mask)
    part[box] = mask[box]
    return part, (slice(row, row + 1), slice(column, column + 1))


def measure(material, zoom, folder):
    """Return the defect's error after a round trip as a share of its contrast, and the latent's finest detail."""
    mask, centre = middle(material.mask)
    span = SIDE // zoom
    top, left = (
        min(max(side.start - span // 2, 0), max(size - span, 0)) for side, size in zip(centre, mask.shape, strict=True)
    )
    box = slice(top, min(top + span, mask.shape[0])), slice(left, min(left + span, mask.shape[1]))
    window = window_at(box, tuple(mask.shape), Zoom((SIDE, SIDE), span))
    seen = window.crop(material.photo)
    in_photo, in_window = window.overlap()
    back = resize(real_vae.autoencode(folder, seen), (span, span))[in_window][mask[in_photo]]
    real = material.photo[mask]
    surface = material.photo[ring(material.mask)].mean(0)
    latent = real_vae.encode(folder, seen)
    detail = torch.cat([latent.diff(dim=axis).flatten() for axis in (-1, -2)]).square().mean().sqrt()
    return float((back - real).norm() / (real - surface).norm()), float(detail)


def test_enlarging_past_the_cap_gains_little_and_smooths_the_latent(request):
    photos = request.config.getoption("--photos")
    if not request.config.getoption("--real-vae") or photos is None:
        pytest.skip("needs --real-vae and --photos")
    folder = request.config.cache.mkdir("real_vae")
    materials = {name: real_photos.materials(photos, name)[0] for name in ("fabric", "kolektor", "leather")}
    materials |= dict(zip(("blowhole", "break", "crack"), real_photos.materials(photos, "tile"), strict=False))
    figures = torch.tensor([[measure(one, zoom, folder) for zoom in ZOOMS] for one in materials.values()])
    for name, rows in zip([*materials, "mean"], [*figures, figures.mean(0)], strict=True):
        print(
            f"\n{name}: error", *(f"{one:.2f}" for one in rows[:, 0]), "detail", *(f"{one:.2f}" for one in rows[:, 1])
        )
    error = dict(zip(ZOOMS, figures[..., 0].mean(0).tolist(), strict=True))
    assert error[MAX_ZOOM] < 0.75 * error[MAX_ZOOM // 2]
    assert error[1] - error[MAX_ZOOM] > 0.8 * (error[1] - error[2 * MAX_ZOOM])
    detail = dict(zip(ZOOMS, figures[..., 1].mean(0).tolist(), strict=True))
    assert detail[2 * MAX_ZOOM] < 0.8 * detail[1] < detail[MAX_ZOOM]
