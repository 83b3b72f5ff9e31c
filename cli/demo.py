"""`flawsmith demo`."""

from itertools import count
from pathlib import Path

from ..dataset import samples
from .generate import generate


def demo(out: Path) -> None:
    """A second run goes to `demo-2`, and so on: whatever is in the first folder by now is the user's."""
    folders = (out.with_name(f"{out.name}-{number}") if number > 1 else out for number in count(1))
    generate(
        defect=samples.DEFECT,
        mask=samples.MASK,
        good=samples.GOOD,
        name="rust",
        thing="washer",
        out=next(folder for folder in folders if not any(folder.glob("*"))),
        count=8,
        seed=0,
        checkpoint="sandbox",
        ago_steps=100,
    )
