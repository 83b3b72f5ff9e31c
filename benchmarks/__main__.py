"""`python run.py bench NAME`. The last line that a benchmark prints is JSON."""

import argparse
import json
from pathlib import Path

from ..dataset import samples
from ..host.start import start
from ..methods.settings import DEFAULT, Settings
from ..synthesis.job import DEFAULT_OBJECT, Job

parser = argparse.ArgumentParser(prog="run.py bench")
add = (
    parser.add_subparsers(required=True)
    .add_parser("transfer", help="how much of a defect's colour arrives")
    .add_argument
)
add("--defect", type=Path, default=samples.DEFECT)
add("--mask", type=Path, default=samples.MASK)
add("--good", type=Path, default=samples.GOOD)
add("--name", default="rust")
add("--object", default=DEFAULT_OBJECT)
add("--count", type=int, default=8)
add("--ago-steps", type=int, default=DEFAULT.ago_steps)
add("--checkpoint", default="sandbox")
options = parser.parse_args()

start()

from ..host import checkpoints  # noqa: E402
from . import transfer  # noqa: E402

job = Job(options.name, options.object, settings=Settings(ago_steps=options.ago_steps))
checkpoint = checkpoints.load(options.checkpoint)
print(json.dumps(transfer.measure(checkpoint, options.defect, options.mask, options.good, job, options.count)))
