"""`python run.py bench NAME`. The last line that a benchmark prints is JSON."""

import argparse
import json
from pathlib import Path

from ..dataset import samples
from ..host.start import start
from ..methods.settings import DEFAULT, DRIFT, DriftSettings, Settings, TokenSettings
from ..synthesis.job import DEFAULT_OBJECT, Job

shared = argparse.ArgumentParser(add_help=False)
shared.add_argument("--good", type=Path, default=samples.GOOD)
shared.add_argument("--name", default="rust")
shared.add_argument("--object", default=DEFAULT_OBJECT)
shared.add_argument("--checkpoint", default="sandbox")
parser = argparse.ArgumentParser(prog="run.py bench")
commands = parser.add_subparsers(required=True, dest="benchmark")

add = commands.add_parser("transfer", parents=[shared], help="how much of a defect's colour arrives").add_argument
add("--defect", type=Path, default=samples.DEFECT)
add("--mask", type=Path, default=samples.MASK)
add("--count", type=int, default=8)
add("--ago-steps", type=int, default=DEFAULT.ago_steps)

add = commands.add_parser("ablation", parents=[shared], help="DriftRemover's token, AAR and APO").add_argument
add("--defect", type=Path, nargs="+", default=[], help="one to learn from, then those held out (4 drawn types)")
add("--mask", type=Path, nargs="+", default=[])
add("--count", type=int, default=12, help="samples of each defect type (%(default)s)")
add("--token-steps", type=int, default=DRIFT.tokens.steps)
add("--seed", type=int, default=0)
add("--plain", action="store_true", help="use the text-to-image form of sandbox or sd15")

options = parser.parse_args()
if options.benchmark == "ablation" and (len(options.defect) == 1 or len(options.defect) != len(options.mask)):
    parser.error("give two or more defect photos, and a mask for each")
start()

from ..host import checkpoints  # noqa: E402
from . import ablation, cases, transfer  # noqa: E402

if options.benchmark == "transfer":
    inputs = checkpoints.load(options.checkpoint), options.defect, options.mask, options.good
    job = Job(options.name, options.object)
    print(json.dumps(transfer.measure(*inputs, job, options.count, Settings(ago_steps=options.ago_steps))))
else:
    own = options.name, options.object, options.defect, options.mask, options.good
    chosen = [cases.from_files(*own)] if options.defect else cases.drawn()
    checkpoint = checkpoints.load(options.checkpoint, inpainting=not options.plain)
    settings = DriftSettings(tokens=TokenSettings(steps=options.token_steps))
    print(json.dumps(ablation.measure(checkpoint, chosen, settings, options.count, options.seed)))
