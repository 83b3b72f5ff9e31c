"""A small labelled set as a user would keep it."""

import torch
from shapes import box, speckle

from flawsmith.core.data.masks import mask_png
from flawsmith.core.data.photos import Photo

SIZE = 64, 80
CHANGES = {"pit": (-0.4, -0.4, -0.4), "stain": (0.4, -0.2, -0.2)}


def write(root, types=CHANGES):
    """Six good photos in good/, and four photos with their masks in each type's folder."""
    files = {f"good/{number}.png": Photo.of(speckle(SIZE, number)).png() for number in range(6)}
    for kind, change in types.items():
        for number in range(4):
            mask = box(SIZE, 14 + 5 * number, 50 - 8 * number, 9 + number, 12)
            photo = speckle(SIZE, 10 * len(kind) + number) + mask[..., None] * torch.tensor(change)
            files |= {f"{kind}/{number}.png": Photo.of(photo).png(), f"{kind}/{number}_mask.png": mask_png(mask)}
    for name, content in files.items():
        (root / name).parent.mkdir(parents=True, exist_ok=True)
        (root / name).write_bytes(content)
    return root
