"""Draws training examples in pairs: a reference and a target that share a product and a defect type."""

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
_DEFECT_WORDS = [word for kind in KINDS.values() for word in kind.words]
VOCABULARY = " ".join([f"a photo of a with a {_INTACT}", *MATERIALS, *_DEFECT_WORDS])

Task = Literal["plain", "inject", "boost", "inpaint", "blend"]
"""What the model is given, besides the caption, to denoise an example with.

- "plain": nothing.
- "inject": the keys and values of the defect in the example before it, as in O2MAG.
- "boost": extra cross-attention to the defect's word, inside the mask.
- "inpaint": a coarse mask to fill, through the inpainting input.
- "blend": nothing, though it too has a coarse mask to fill. The model is not told where that is.
"""


@dataclass(frozen=True)
class Caption:
    """A prompt, and the words in it that name the object and the defect.

    `appearance` is added to the embedding of the defect's word or, if there is no such word, of the object's.
    """

    text: str
    object: str = ""
    defect: str = ""
    appearance: tuple[float, ...] | None = field(default=None, compare=False)


@dataclass(frozen=True)
class Example:
    """One training picture. Images are (3, H, W) in [-1, 1], and `clean` is `image` without its defect.

    `label` marks the defect, and `part` marks the product against its backdrop.
    """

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
    """Draw one picture of the surface, with the defect if there is one, and pick one of the captions for it."""

    def pixels(image: Array) -> Tensor:
        tensor = torch.from_numpy(image).float().clamp(0, 1).permute(2, 0, 1) * 2 - 1
        return tensor.mean(0).expand(3, -1, -1) if grey else tensor

    clean, part = surface.draw(rng, side)
    if defect:
        image, label = defect.draw(rng, clean)
    else:
        image = clean
        label = np.zeros((side, side), bool)
    caption = captions[rng.integers(len(captions))]
    return Example(task, caption, pixels(image), pixels(clean), torch.from_numpy(label), torch.from_numpy(part))


def pair(rng: Generator, side: int, *, misname: bool = False) -> tuple[Example, Example]:
    """Draw two examples. If the second one's task is "inject", it takes its defect's keys and values from the first.

    `misname` captions such an example with any defect's word. The reference then decides the colour, where guidance
    would otherwise blow up the word's typical one.
    """
    surface = Surface.random(rng)
    defect = Defect.random(rng, surface.base, side)
    grey = rng.random() < 0.25
    thing = unknown_word(rng) if rng.random() < 0.4 else surface.name
    flaw = unknown_word(rng) if rng.random() < 0.2 else defect_word(rng, defect)
    named = naming(thing, flaw)
    negative = [Caption(_INTACT), Caption(f"no {flaw}, {_INTACT}")]
    unnamed = [Caption(""), Caption(f"a photo of a {thing}", thing), *negative]

    def example(task: Task, captions: list[Caption], *, flawed: bool = True) -> Example:
        return draw_example(rng, side, surface, defect if flawed else None, task=task, captions=captions, grey=grey)

    # O2MAG's side branches and negative prompt see a defect under captions that name none, so training shows that too.
    roll = rng.random()
    if roll < 0.72:
        word = flaw
        if misname:
            word = str(rng.choice(_DEFECT_WORDS + [unknown_word(rng)] * 8))
        positive = naming(thing, word)
        return example("plain", [*unnamed, named, named]), example("inject", [*negative, positive, positive])
    if roll < 0.8:
        return example("plain", [*unnamed, named], flawed=False), example("boost", [named])
    if roll < 0.86:
        return example("plain", unnamed, flawed=False), example("plain", [named])
    short = [named, Caption(flaw, defect=flaw), Caption(f"a photo of a {flaw}", defect=flaw)]
    if roll < 0.93:
        return example("inpaint", [*unnamed, Caption(thing, thing)], flawed=False), example("inpaint", short)
    return example("plain", unnamed, flawed=False), example("inpaint", short)


def pair_batch(rng: Generator, side: int, pairs: int, *, misname: bool = False) -> list[Example]:
    """Draw that many pairs of any task, as one flat list."""
    examples: list[Example] = []
    for _ in range(pairs):
        examples += pair(rng, side, misname=misname)
    return examples


def guided_batch(rng: Generator, side: int, pairs: int) -> list[Example]:
    """Draw injection pairs under O2MAG's positive prompts, followed by the same pictures under its negative prompt."""
    positive: list[Example] = []
    while len(positive) < pairs:
        reference, target = pair(rng, side, misname=True)
        thing = target.caption.object
        if target.task == "inject" and thing:
            positive += [replace(reference, caption=Caption(f"a photo of a {thing}", thing)), target]
    return positive + [replace(example, caption=Caption(_INTACT)) for example in positive]


def worded_batch(rng: Generator, side: int, pairs: int) -> list[Example]:
    """Draw pairs without key and value injection, in which only the caption says what to draw."""
    examples: list[Example] = []
    while len(examples) < 2 * pairs:
        first, second = pair(rng, side)
        if second.task != "inject":
            examples += [first, second]
    return examples


def naming(thing: str, flaw: str) -> Caption:
    """Return O2MAG's positive prompt, which names both the object and the defect."""
    return Caption(f"a photo of a {thing} with a {flaw}", thing, flaw)


def defect_word(rng: Generator, defect: Defect) -> str:
    """Pick one of the words that captions call this kind of defect by."""
    return str(rng.choice(KINDS[defect.kind].words))


def unknown_word(rng: Generator) -> str:
    """Return a stand-in for a word outside the vocabulary, repeated one to three times as if it had several tokens."""
    return " ".join([UNKNOWN] * int(rng.integers(1, 4)))
