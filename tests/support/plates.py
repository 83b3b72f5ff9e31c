"""Small drawn sets of speckled plates, for evaluating and comparing."""

import torch
from shapes import box, speckle

from flawsmith.core.data.masks import mask_png
from flawsmith.core.data.photos import Photo

SIZE = 64, 80
PIT, STAIN = "pit", "stain $x^$ <b>&"
CHANGES = {PIT: (-0.4, -0.4, -0.4), STAIN: (0.4, -0.2, -0.2)}
QUICK = {"steps": 2, "seeds": 2, "pretrained": False}


def save(root, name, content):
    (root / name).parent.mkdir(parents=True, exist_ok=True)
    (root / name).write_bytes(content)


def plate(seed, marks=()):
    """A photo with these defects, each given as a type and a mask."""
    changes = sum(mask[..., None] * torch.tensor(CHANGES[kind]) for kind, mask in marks)
    return Photo.of(speckle(SIZE, seed) + changes)


def place(number):
    return box(SIZE, 14 + 5 * number, 50 - 8 * number, 9 + number, 12)


def in_mvtec_layout(root):
    """Five dark pits and five red stains, of which the last cannot be seen. Three of eight good photos are held out."""
    for number in range(8):
        save(root, f"{'train' if number < 5 else 'test'}/good/{number}.png", plate(number).png())
    for kind in CHANGES:
        for number in range(5):
            shown = [(kind, place(number))] if kind == PIT or number < 4 else []
            save(root, f"test/{kind}/{number}.png", plate(10 + number + 2 * len(kind), shown).png())
            save(root, f"ground_truth/{kind}/{number}_mask.png", mask_png(place(number)))
    return root


def with_no_split(root, pits=4, good=10):
    """The tutorial's layout."""
    for number in range(good):
        save(root, f"good/{number}.png", plate(number).png())
    for number in range(pits):
        save(root, f"pit/{number}.png", plate(50 + number, [(PIT, place(number % 6))]).png())
        save(root, f"pit/{number}_mask.png", mask_png(place(number % 6)))
    return root


def with_two_types(root):
    """The same with six good photos, and four stains in a folder of a plain name."""
    for number in range(4):
        save(root, f"stain/{number}.png", plate(60 + number, [(STAIN, place(number))]).png())
        save(root, f"stain/{number}_mask.png", mask_png(place(number)))
    return with_no_split(root, good=6)


def as_yolo_boxes(root):
    """Three training and five validation photos with a pit each, and no good one. The last has a stain too."""
    height, width = SIZE
    save(root, "data.yaml", b"train: images/train\nval: images/val\nnames: [pit, stain]\n")
    for number in range(8):
        side = "train" if number < 3 else "val"
        marks = [(PIT, place(number % 6))] + [(STAIN, box(SIZE, 50, 60, 8, 10))] * (number == 7)
        lines = []
        for class_number, (_, mask) in enumerate(marks):
            (top, left), (bottom, right) = mask.nonzero()[0].tolist(), (mask.nonzero()[-1] + 1).tolist()
            centre = f"{(left + right) / 2 / width} {(top + bottom) / 2 / height}"
            lines.append(f"{class_number} {centre} {(right - left) / width} {(bottom - top) / height}\n")
        save(root, f"images/{side}/{number}.png", plate(70 + number, marks).png())
        save(root, f"labels/{side}/{number}.txt", "".join(lines).encode())
    return root
