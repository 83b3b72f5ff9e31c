"""Training pairs: a reference and a target that share a product and a defect type, each with a caption."""

from dataclasses import dataclass, field, replace
from typing import Literal

import numpy as np
import torch
from numpy.random import Generator
from torch import Tensor

from .defects import KINDS, Defect
from .surfaces import MATERIALS, Array, Surface

UNKNOWN = "xx"
"""Stands for any word outside the vocabulary. Its embedding stays zero, as all of theirs do."""

_INTACT = "no crack, no scratch, smooth surface"
_DEFECT_WORDS = [word for _, _, words in KINDS.values() for word in words]
VOCABULARY = " ".join([f"a photo of a with a {_INTACT}", *MATERIALS, *_DEFECT_WORDS])

Task = Literal["plain", "graft", "boost", "inpaint", "blend"]
"""The last two fill a coarse mask: with the inpainting input, and with no word of where it is."""


@dataclass(frozen=True)
class Caption:
    """`look` is added to the embedding of the defect's word or, with no such word, the object's."""

    text: str
    object: str = ""
    defect: str = ""
    look: tuple[float, ...] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Example:
    """Images are (3, H, W) in [-1, 1]. `clean` is `image` without its defect."""

    task: Task
    caption: Caption
    image: Tensor
    clean: Tensor
    label: Tensor
    part: Tensor


def draw_example(
    rng: Generator,
    side: int,
    surface: Surface,
    defect: Defect | None,
    *,
    task: Task,
    captions: list[Caption],
    grey: bool,
) -> Example:
    """One picture of the surface, with the defect if there is one, under one of the captions."""

    def pixels(image: Array) -> Tensor:
        tensor = torch.from_numpy(image).float().clamp(0, 1).permute(2, 0, 1) * 2 - 1
        return tensor.mean(0).expand(3, -1, -1) if grey else tensor

    clean, part = surface.draw(rng, side)
    image, label = defect.draw(rng, clean) if defect else (clean, np.zeros((side, side), bool))
    caption = captions[rng.integers(len(captions))]
    return Example(task, caption, pixels(image), pixels(clean), torch.from_numpy(label), torch.from_numpy(part))


def pair(rng: Generator, side: int, *, misname: bool = False) -> tuple[Example, Example]:
    """Two examples. If the second one's task is "graft", it is to read the first one's defect.

    `misname` captions a graft with any defect's word. The reference then decides the colour, where guidance would
    otherwise blow up the word's typical one.
    """
    surface = Surface.random(rng)
    defect = Defect.random(rng, surface.base, side)
    grey = rng.random() < 0.25
    thing = unknown_word(rng) if rng.random() < 0.4 else surface.name
    flaw = unknown_word(rng) if rng.random() < 0.2 else str(rng.choice(KINDS[defect.kind][2]))
    named = naming(thing, flaw)
    silent = [Caption(""), Caption(f"a photo of a {thing}", thing), Caption(_INTACT), Caption(f"no {flaw}, {_INTACT}")]

    def example(task: Task, captions: list[Caption], *, flawed: bool = True) -> Example:
        return draw_example(rng, side, surface, defect if flawed else None, task=task, captions=captions, grey=grey)

    # Side branches and negative rows see a defect under captions that name none, so training shows that too.
    roll = rng.random()
    if roll < 0.72:
        word = str(rng.choice(_DEFECT_WORDS + [unknown_word(rng)] * 8)) if misname else flaw
        return example("plain", silent + [named] * 2), example("graft", silent[2:] + [naming(thing, word)] * 2)
    if roll < 0.8:
        return example("plain", [*silent, named], flawed=False), example("boost", [named])
    if roll < 0.86:
        return example("plain", silent, flawed=False), example("plain", [named])
    short = [named, Caption(flaw, defect=flaw), Caption(f"a photo of a {flaw}", defect=flaw)]
    if roll < 0.93:
        return example("inpaint", [*silent, Caption(thing, thing)], flawed=False), example("inpaint", short)
    return example("plain", silent, flawed=False), example("inpaint", short)


def guided_batch(rng: Generator, side: int, pairs: int) -> list[Example]:
    """Grafts under O2MAG's positive prompts, followed by the same pictures under its negative prompt."""
    positive: list[Example] = []
    while len(positive) < pairs:
        reference, target = pair(rng, side, misname=True)
        if target.task == "graft" and (thing := target.caption.object):
            positive += [replace(reference, caption=Caption(f"a photo of a {thing}", thing)), target]
    return positive + [replace(example, caption=Caption(_INTACT)) for example in positive]


def worded_batch(rng: Generator, side: int, pairs: int) -> list[Example]:
    """Pairs with no graft, in which only the caption says what to draw."""
    examples: list[Example] = []
    while len(examples) < 2 * pairs:
        if (drawn := pair(rng, side))[1].task != "graft":
            examples += drawn
    return examples


def naming(thing: str, flaw: str) -> Caption:
    return Caption(f"a photo of a {thing} with a {flaw}", thing, flaw)


def unknown_word(rng: Generator) -> str:
    return " ".join([UNKNOWN] * int(rng.integers(1, 4)))
