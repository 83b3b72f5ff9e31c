"""What the doctor found, as text and as a picture that can go into a public bug report."""

import re
import textwrap
import traceback
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from ..data import lettering
from ..data.photos import Photo
from ..errors import InputError

# A path may hold spaces, so it is taken to run from its first word to a closing quote or to the end of the line.
_PATH = re.compile(r"""(['"])[^'"\n]*[/\\].*\1|(?:[^\s'"(]*[/\\]).*""")
_FRAMES = 4

_WIDTH = 800
_MARGIN = 12
_LINE = 19
_PANEL = 185
_CHARACTERS = 100
_PAPER = (32, 32, 32)
_COLOURS = {True: "#6fdc8c", False: "#ff8389"}


def without_paths(text: str) -> str:
    return _PATH.sub("<path>", text)


@dataclass(frozen=True)
class Finding:
    """One check's verdict, the figures behind it, and the pictures that show it, by their titles."""

    passed: bool
    detail: str
    panels: Mapping[str, Image.Image] = field(default_factory=dict)

    @classmethod
    def of(cls, check: Callable[[], "Finding"]) -> "Finding":
        """Run a check. If it crashes it has failed, and the finding says where."""
        try:
            return check()
        except InputError as error:
            return cls(False, without_paths(str(error)))
        except Exception as error:
            frames = traceback.extract_tb(error.__traceback__)[-_FRAMES:]
            places = ", ".join(f"{Path(frame.filename).name}:{frame.lineno}" for frame in frames)
            message = without_paths(str(error).strip().partition("\n")[0])
            return cls(False, f"It crashed in {places}, with {type(error).__name__}: {message}")

    def heading(self, name: str) -> str:
        return f"{'PASS' if self.passed else 'FAIL'}  {name}"

    def text(self, name: str) -> str:
        return "\n      ".join([self.heading(name), *textwrap.wrap(self.detail, _CHARACTERS)])


@dataclass(frozen=True)
class Diagnosis:
    """`setting` has a line each for the software and the model, and `findings` has each check's by its name."""

    setting: Sequence[str]
    findings: Mapping[str, Finding]

    @property
    def passed(self) -> bool:
        return all(finding.passed for finding in self.findings.values())

    @property
    def verdict(self) -> str:
        failed = [name for name, finding in self.findings.items() if not finding.passed]
        return f"Failed: {', '.join(failed)}." if failed else f"All {len(self.findings)} checks passed."

    def text(self) -> str:
        findings = (finding.text(name) for name, finding in self.findings.items())
        return "\n".join([*self.setting, *findings, self.verdict])

    def picture(self) -> Photo:
        """The text, with each check's panels under it."""
        rows = [row for line in self.setting for row in _paragraph(line)]
        for name, finding in self.findings.items():
            rows += [_line(""), _line(finding.heading(name), _COLOURS[finding.passed]), *_paragraph(finding.detail)]
            if finding.panels:
                rows.append(_panels(finding.panels))
        rows += [_line(""), _line(self.verdict, _COLOURS[self.passed])]
        page = Image.fromarray(np.concatenate([np.asarray(row) for row in rows]))
        return Photo(np.array(ImageOps.expand(page, _MARGIN, _PAPER)))


def _line(text: str, colour: str = "white") -> Image.Image:
    row = Image.new("RGB", (_WIDTH, _LINE), _PAPER)
    lettering.write(row, (0, 0), text, colour=colour, size=14)
    return row


def _paragraph(text: str) -> list[Image.Image]:
    return [_line(line) for line in textwrap.wrap(text, _CHARACTERS)]


def _panels(panels: Mapping[str, Image.Image]) -> Image.Image:
    row = Image.new("RGB", (_WIDTH, _LINE + _PANEL), _PAPER)
    for number, (title, panel) in enumerate(panels.items()):
        left = number * (_PANEL + _MARGIN)
        lettering.write(row, (left, 4), title)
        row.paste(ImageOps.pad(panel, (_PANEL, _PANEL), color=_PAPER), (left, _LINE))
    return row
