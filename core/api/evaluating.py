"""Measuring whether a dataset helps a detector."""

import json
from pathlib import Path
from typing import TYPE_CHECKING, Any

import torch

from ..data import folders
from ..data.checking import checked
from ..data.files import Store
from ..errors import InputError
from ..evaluation import report
from ..progress import on_terminal
from .common import AnyPath

if TYPE_CHECKING:
    pass

REPORT_FILES = "report.json", "chart.png", "missed.png"


def evaluate(
    dataset: AnyPath,
    *,
    real: AnyPath,
    out: AnyPath | None = None,
    name: str | None = None,
    cpu: bool = False,
    **settings: Any,
) -> report.Report:
    """Train a small detector on a generated dataset, and score it on real labelled photos.

    Args:
        dataset: A generated dataset, in any format.
        real: A folder of real labelled photos. Those that the dataset was made from are never scored.
        out: The folder for the report and its two pictures. By default it is "evaluation" in the dataset.
        name: The type of the real defects that no folder or label names.
        cpu: Do not use a GPU.
        settings: Any evaluation setting of docs/settings.md, such as `steps=500`.

    Returns:
        The report, whose `figures` are what report.json holds.
    """
    config = report.EvaluationConfig().changed(**settings)
    folder = report_folder(dataset, out)
    if used := [file for file in REPORT_FILES if (folder / file).exists()]:
        raise InputError(f"{folder} already holds {', '.join(used)}. Give another --out; nothing was changed.")
    report.require_libraries()
    photos = checked(folders.find_set(Path(real), name=name or "", testing=True))
    device = torch.device("cuda" if torch.cuda.is_available() and not cpu else "cpu")
    with on_terminal() as progress:
        result = report.evaluate(Path(dataset), photos, config, device, progress)
    contents = json.dumps(result.figures, indent=1).encode(), result.chart.png(), result.missed.png()
    store = Store(folder)
    with store.locked():
        store.put(dict(zip(REPORT_FILES, contents, strict=True)))
    return result


def report_folder(dataset: AnyPath, out: AnyPath | None) -> Path:
    """Where `evaluate` writes its files."""
    return Path(dataset) / "evaluation" if out is None else Path(out)
