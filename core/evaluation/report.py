"""A report in each of its forms: text, figures, pictures and a page."""

import json
from dataclasses import dataclass
from functools import cached_property
from pathlib import Path
from typing import Any

from ..data.files import Store
from ..data.photos import Photo
from . import charts
from .findings import Findings
from .page import page

PAGE = "report.html"
FILES = "report.json", "chart.png", "missed.png", PAGE
_MOST_NOTES = 6


@dataclass(frozen=True, eq=False)
class Report:
    """What an evaluation or a comparison found. `figures` are what report.json holds."""

    findings: Findings
    figures: dict[str, Any]

    @property
    def verdict(self) -> str:
        """One of "better", "worse" and "too close to tell"."""
        return self.findings.verdict

    @cached_property
    def chart(self) -> Photo:
        """The ranking, with its spread."""
        return charts.ranking(self.findings)

    @cached_property
    def missed(self) -> Photo:
        """The real defects that were missed."""
        return charts.missed(self.findings)

    def text(self, where: object = None) -> str:
        """Return the verdict on the first line, then the ranking, the method, any notes, and the advice.

        `where` names the saved page, for the reader to look at.
        """
        findings = self.findings
        ranking = []
        for place, trial in enumerate(findings.ranking, 1):
            change = findings.differences.get(trial)
            verdict = f", {change.verdict} ({change})" if change and len(findings.trials) > 1 else ""
            score = f"{findings.measure} {trial.ap:.1f}{verdict}"
            ranking.append(f"{place}. {trial.name}: {score}. {findings.detection(trial)}")
        notes = findings.all_notes
        if len(notes) > _MOST_NOTES:
            notes = [*notes[:_MOST_NOTES], f"The report has {len(notes) - _MOST_NOTES} more notes."]
        paragraphs = [
            [findings.headline(), findings.runner_up(), findings.exceptions()],
            ranking,
            [*findings.method(), *notes, f"Look at {where}" if where else ""],
            [findings.advice],
        ]
        return "\n\n".join("\n".join(filter(None, lines)) for lines in paragraphs if any(lines))

    def save(self, folder: Path) -> Path:
        """Write the report's files, and return its page."""
        figures = json.dumps(self.figures, indent=1).encode()
        contents = figures, self.chart.png(), self.missed.png(), page(self.findings, self.chart)
        store = Store(folder)
        with store.locked():
            store.put(dict(zip(FILES, contents, strict=True)))
        return folder / PAGE


def files_in(folder: Path) -> list[str]:
    """Return the names of a report's files that the folder already holds."""
    return [name for name in FILES if (folder / name).exists()]
