"""`flawsmith evaluate`."""

import json
from argparse import Namespace

import torch
from tqdm import tqdm

from ..data.files import Store
from ..data.folders import find_set
from ..data.sets import checked
from ..errors import InputError
from ..evaluation import report

_FILES = "report.json", "chart.png", "missed.png"


def evaluate(options: Namespace) -> None:
    out = options.out or options.dataset / "evaluation"
    if used := [name for name in _FILES if (out / name).exists()]:
        raise InputError(f"{out} already holds {', '.join(used)}. Give another --out; nothing was changed.")
    report.require_libraries()
    photos = checked(find_set(options.real, name=options.name or "", testing=True))
    protocol = report.Protocol(options.steps, options.size, options.seed, options.looks)
    device = torch.device("cuda" if torch.cuda.is_available() and not options.cpu else "cpu")
    with tqdm(total=protocol.total_steps, disable=None, leave=False, unit="step") as bar:
        found = report.evaluate(options.dataset, photos, protocol, device, bar.update)
    contents = json.dumps(found.figures, indent=1).encode(), found.chart.png(), found.missed.png()
    with (store := Store(out)).locked():
        store.put(dict(zip(_FILES, contents, strict=True)))
    print(f"{found.text()}\nLook at {out / _FILES[1]} and {out / _FILES[2]}")
