"""`flawsmith demo`."""

from pathlib import Path

from ..data import samples
from ..data.files import numbered


def demo_arguments(out: Path) -> list[str]:
    """A second run goes to `demo-2`, and so on: whatever is in the first folder by now is the user's."""
    folders = (out.parent / name for name in numbered(out.name, "-"))
    options = {"defect": samples.DEFECT, "mask": samples.MASK, "good": samples.GOOD, "name": samples.NAME}
    options |= {"object": samples.OBJECT, "checkpoint": "sandbox", "ago-steps": "100"}
    options["out"] = next(folder for folder in folders if not any(folder.glob("*")))
    return ["generate", *(f"--{name}={value}" for name, value in options.items())]
