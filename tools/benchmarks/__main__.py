"""`python run.py bench NAME`. The last line that a benchmark prints is JSON."""

import json
import sys
from argparse import ArgumentParser, Namespace
from pathlib import Path

import torch

from ...core.comfy.start import start
from ...core.data import samples
from ...core.errors import InputError
from ...core.methods.driftremover.config import PRESETS
from ...core.methods.interface import PAPER
from ...core.methods.o2mag.config import PRESETS as O2MAG_PRESETS
from ...core.methods.o2mag.config import O2MAGConfig
from ...core.pipeline.job import DEFAULT_OBJECT
from ...core.placement.config import Placement

PASTE_SIZES = ("512", "1024", "20mp")
SPEED_CASES = ("paper", "paper_shared", "fast", "ago", "driftremover", "literal")
OUTLINE_ARMS = ("box", "threshold", "sam")


def transfer(options: Namespace) -> object:
    from ...core.comfy import checkpoints
    from . import cases, transfer

    case = cases.from_files(options.name, options.object, [options.defect], [options.mask], options.good)
    config = O2MAGConfig().changed(ago_steps=options.ago_steps)
    return transfer.measure(checkpoints.load(options.checkpoint), case, options.count, config)


def ablation(options: Namespace) -> object:
    from ...core.comfy import checkpoints
    from . import ablation, cases

    if len(options.defect) == 1 or len(options.defect) != len(options.mask):
        raise InputError("Give two or more defect photos, and a mask for each.")
    own = options.name, options.object, options.defect, options.mask, options.good
    chosen = [cases.from_files(*own)] if options.defect else cases.drawn()
    checkpoint = checkpoints.load(options.checkpoint, inpainting=not options.plain)
    config = PRESETS[options.preset]
    if options.token_steps is not None:
        config = config.changed(token_steps=options.token_steps)
    return ablation.measure(checkpoint, chosen, config, options.count, options.seed)


def lift(options: Namespace) -> object:
    from . import arms, lift

    names = list(dict.fromkeys([*(options.arms or arms.ARMS), *(arms.ABLATION if options.ablation else ())]))
    if unknown := set(names) - {*arms.ARMS, *arms.ABLATION, *arms.OTHERS}:
        raise InputError(f"There is no arm {unknown.pop()}.")
    budget = arms.Budget(options.count, options.ago_steps, options.token_steps)
    config = lift.LiftConfig(budget, options.checkpoint, options.half, options.seeds, options.steps)
    return lift.measure(options.sets, names, config)


def outlines(options: Namespace) -> object:
    from . import outlines

    return outlines.measure(options.sets, options.arms, options.half)


def speed(options: Namespace) -> object:
    from . import speed

    if torch.cuda.is_available():
        effort = speed.Effort(options.steps or 50, options.images or 16, ago_steps=20)
        cases = list(SPEED_CASES)
    else:
        effort = speed.Effort(options.steps or 2, options.images or 1, ago_steps=1)
        cases = [case for case in SPEED_CASES if case not in ("driftremover", "literal")]
    return speed.measure(effort, options.cases or cases, options.vram)


def job(options: Namespace) -> object:
    from . import job

    size = job.Size(options.samples, options.photos, options.types, options.per_window)
    return job.measure(options.dataset, size, options.presets, full_size=options.full_size)


def memory(_options: Namespace) -> object:
    from . import memory

    return memory.measure()


def paste(options: Namespace) -> object:
    from . import paste

    return paste.measure(options.dataset, options.sizes, options.share, options.export_photos)


def workers(options: Namespace) -> object:
    from . import workers

    return workers.measure(options.dataset, options.count)


def parser() -> ArgumentParser:
    root = ArgumentParser(prog="run.py bench")
    commands = root.add_subparsers(required=True, metavar="NAME")
    helps = {
        lift: "a detector's pixel AP on real photos, trained on each method's defects",
        outlines: "how closely the outline found in a box matches the true mask",
        speed: "what an image costs at SD 1.5's size, and in how much GPU memory",
        job: "what a sample costs in a whole job of generate, at SD 1.5's size",
        memory: "each stage's GPU memory at SD 1.5's size, counted without a GPU",
        paste: "paste from start to files, which is also what any method costs outside its model",
        workers: "how much faster two Ray workers make paste samples than one",
        transfer: "how much of a defect's colour arrives",
        ablation: "DriftRemover's token, AAR and APO",
    }
    adders = {}
    for run, text in helps.items():
        command = commands.add_parser(run.__name__, help=text)
        command.set_defaults(run=run)
        adders[run] = command.add_argument
    for run in (transfer, ablation, lift):
        adders[run]("--checkpoint", default="sandbox")
    for run in (transfer, ablation):
        adders[run]("--good", type=Path, default=samples.GOOD)
        adders[run]("--name", default=samples.NAME)
        adders[run]("--object", default=DEFAULT_OBJECT)

    add = adders[transfer]
    add("--defect", type=Path, default=samples.DEFECT)
    add("--mask", type=Path, default=samples.MASK)
    add("--count", type=int, default=8)
    add("--ago-steps", type=int, default=O2MAGConfig().ago_steps)

    add = adders[ablation]
    add("--defect", type=Path, nargs="+", default=[], help="one to learn from, then those held out (4 drawn types)")
    add("--mask", type=Path, nargs="+", default=[])
    add("--count", type=int, default=12, help="samples of each defect type (%(default)s)")
    add("--preset", choices=list(PRESETS), default=PAPER)
    add("--token-steps", type=int, help="optimiser steps for each token (the preset's)")
    add("--seed", type=int, default=0)
    add("--plain", action="store_true", help="use the text-to-image form of sandbox or sd15")

    for run in (lift, outlines):
        add = adders[run]
        add("--sets", type=Path, required=True, metavar="DIR", help="the folder above sets in MVTec's layout")
        add(
            "--half", choices=("report", "tune"), default="report", help="the half of the photos to score (%(default)s)"
        )
    adders[outlines]("--arms", nargs="+", choices=OUTLINE_ARMS, default=OUTLINE_ARMS, help="what outlines (all)")

    add = adders[lift]
    add("--arms", nargs="+", metavar="ARM", help="the six main ones, or any of those, seeded and fast")
    add("--ablation", action="store_true", help="add TriAG alone, with DAE and with AGO")
    add("--count", type=int, default=24, help="samples of each type (%(default)s)")
    add("--seeds", type=int, default=3, help="detectors for each arm and set (%(default)s)")
    add("--steps", type=int, default=500, help="training steps of each detector (%(default)s)")
    add("--ago-steps", type=int, default=100, help="AGO steps for each reference (%(default)s)")
    add("--token-steps", type=int, default=150, help="optimiser steps for each token (%(default)s)")

    add = adders[workers]
    add("--dataset", type=Path, metavar="DIR", help="photos as generate takes them (the sample washers at 512 px)")
    add("--count", type=int, help="samples of each type (what one process makes in about 20 s)")

    add = adders[speed]
    add("--cases", nargs="+", choices=SPEED_CASES, help="what to time (all, but on a CPU not the last two)")
    add("--steps", type=int, default=0, help="how many of the 50 to time (50 on a GPU, 2 on a CPU)")
    add("--images", type=int, default=0, help="images in each case (16 on a GPU, 1 on a CPU)")
    add("--vram", type=float, nargs=2, default=(0, 0), metavar="GB", help="GPU memory to sample and to learn (all)")

    add = adders[job]
    add("dataset", type=Path, help="a folder that generate reads")
    add("--samples", type=int, default=1000, help="of all types together (%(default)s)")
    add("--photos", type=int, default=20, help="the most good photos (%(default)s)")
    add("--types", nargs="+", default=[], help="the defect types (all)")
    add("--per-window", type=int, default=Placement().per_window, help="1 places samples freely (%(default)s)")
    add("--presets", nargs="+", choices=list(O2MAG_PRESETS), default=["paper", "fast"], help="paper and fast")
    add("--full-size", action="store_true", help="time every step with random weights of full size, on a GPU")

    add = adders[paste]
    add("--dataset", type=Path, metavar="DIR", help="photos as generate takes them, to be resized (the sample washers)")
    add("--sizes", nargs="*", choices=PASTE_SIZES, default=PASTE_SIZES, help="of the photos (all)")
    add("--share", type=float, default=1, help="scales the number of samples in each job (%(default)s)")
    add("--export-photos", type=int, default=20_000, help="in the large COCO export, or 0 for none (%(default)s)")
    return root


if __name__ == "__main__":
    chosen = parser().parse_args()
    try:
        start()
        print(json.dumps(chosen.run(chosen)))
    except InputError as error:
        sys.exit(f"bench: {error}")
