"""The command line's options."""

from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Sequence
from fractions import Fraction
from pathlib import Path

from ..data.augment import MAX_ROTATION, MAX_SHIFT
from ..data.formats import DEFAULT_FORMAT, FORMATS
from ..data.manifest import MAX_SAMPLES
from ..data.sets import MAX_REFERENCES
from ..data.split import DEFAULT_VALIDATION, MAX_VALIDATION
from ..evaluation import report
from ..methods.settings import DEFAULT, DRIFT, MAX_AGO_STEPS, MAX_STEPS, MAX_TOKEN_STEPS, MIN_STEPS, PRESETS
from ..pipeline import job
from .demo import demo_arguments
from .evaluate import evaluate
from .generate import generate, remake


def parse(arguments: Sequence[str] | None) -> Namespace:
    root = ArgumentParser(prog="flawsmith", description="Labelled defect images from one real defect.")
    commands = root.add_subparsers(required=True, metavar="COMMAND", dest="name_of_command")
    generating = commands.add_parser("generate", help="make a dataset from your own photos, or finish one")
    generating.set_defaults(command=generate)
    for group in (_inputs, _outputs, _placing, _drawing):
        group(generating)

    command = commands.add_parser("remake", help="make one sample of a dataset again, from its manifest line")
    command.set_defaults(command=remake)
    add = command.add_argument
    add("dataset", type=Path, metavar="DIR", help="a generated dataset, or its manifest")
    add("--line", required=True, type=_within(1, 2**31), metavar="N", help="in the manifest, counting from 1")
    add("--out", required=True, type=Path, metavar="FILE.png", help="the label goes beside it, as FILE_mask.png")
    add("--checkpoint", metavar="sd15|sandbox|FILE", help="the model, if the line's name for it does not find it")
    add("--cpu", action="store_true", help="do not use a GPU")

    _evaluating(commands.add_parser("evaluate", help="train a detector on a dataset, and score it on real photos"))
    command = commands.add_parser("demo", help="make 8 samples from the sample photos with the sandbox model")
    command.add_argument("--out", type=Path, default=Path("output/demo"), metavar="DIR", help="(%(default)s)")

    options = root.parse_args(arguments)
    if options.name_of_command == "demo":
        return parse(demo_arguments(options.out))
    if options.name_of_command == "generate":
        single = options.defect, options.mask, options.good, options.name
        if any(single[:2]) if options.dataset else None in single:
            generating.error("give either --dataset, or all of --defect, --mask, --good and --name")
    return options


def _inputs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("photos").add_argument
    add("--dataset", type=Path, metavar="DIR", help="MVTec's layout, or photos with masks or LabelMe files beside them")
    add("--types", default="", metavar="A,B", help="the dataset's defect types to use (all)")
    add(
        "--references", type=_references, default=0, metavar="N", help="real defects of each type, or 1/3 of them (all)"
    )
    add("--defect", type=Path, metavar="PHOTO", help="in place of a dataset: one photo of a real defect")
    add("--mask", type=Path, help="that defect, white on black or as a LabelMe file")
    add("--good", type=Path, metavar="PHOTO_OR_FOLDER", help="good parts, used in turn by name (the dataset's)")
    add("--name", metavar="WORD", help="a word or two for the defect, where no folder or label names it")
    add("--object", default=job.DEFAULT_OBJECT, metavar="WORD", help="a word for the part (%(default)s)")


def _outputs(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("dataset").add_argument
    add("--out", required=True, type=Path, metavar="DIR", help="a new folder, or one that this job has begun")
    add("--count", type=_within(1, MAX_SAMPLES), default=8, metavar="N", help="samples of each type (%(default)s)")
    add("--start", type=_within(0, MAX_SAMPLES - 1), default=0, metavar="I", help="the first one's index (%(default)s)")
    add("--format", choices=FORMATS, default=DEFAULT_FORMAT, help="the layout (%(default)s)")
    add(
        "--validation",
        type=_within(0.0, MAX_VALIDATION),
        default=DEFAULT_VALIDATION,
        metavar="SHARE",
        help="of the good photos, kept out of training (%(default)s)",
    )
    add("--no-check", dest="check", action="store_false", help="label with the target mask and reject nothing")


def _placing(parser: ArgumentParser) -> None:
    add, default = parser.add_argument_group("where defects go").add_argument, job.Placement()
    add("--shape", choices=job.SHAPES, help=f"({default.shape}, or masks if some are given)")
    add("--masks", type=Path, metavar="MASK_OR_FOLDER", help="your own target masks, used in turn by name")
    add("--where", choices=job.PLACES, default=default.where, help="(%(default)s: like the real defect's)")
    add("--allowed", type=Path, metavar="MASK_OR_FOLDER", help="where defects may go: on every good photo, or by name")
    add("--per-image", type=_within(1, job.MAX_PER_IMAGE), default=1, metavar="N", help="defects on a photo (1)")
    add(
        "--size-variety",
        type=_within(1.0, job.MAX_SIZE_VARIETY),
        default=default.size_variety,
        metavar="FACTOR",
        help="the most by which a shape is made larger or smaller (%(default)s)",
    )
    add("--flip-horizontal", action="store_true", help="mirror half of the good photos left to right")
    add("--flip-vertical", action="store_true", help="mirror half of them top to bottom")
    add("--shift", type=_within(0.0, MAX_SHIFT), default=0.0, metavar="SHARE", help="shift them by up to this (0)")
    add("--rotate", type=_within(0.0, MAX_ROTATION), default=0.0, metavar="DEGREES", help="turn them by up to this (0)")


def _drawing(parser: ArgumentParser) -> None:
    add = parser.add_argument_group("how they are drawn").add_argument
    add("--seed", type=_within(0, job.MAX_SEED), default=0, metavar="S", help="the same seed repeats a job (0)")
    add("--method", choices=job.METHODS, default=job.METHODS[0], help="(%(default)s)")
    add("--preset", choices=PRESETS, help="o2mag's mathematics (paper; for the sandbox with no step counts, blended)")
    add("--checkpoint", default="sd15", metavar="sd15|sandbox|FILE", help="the model (%(default)s)")
    add(
        "--steps",
        type=_within(MIN_STEPS, MAX_STEPS),
        default=0,
        metavar="N",
        help=f"sampling steps ({DEFAULT.steps} for o2mag as in its paper, {DRIFT.steps} for driftremover)",
    )
    add(
        "--ago-steps",
        type=_within(0, MAX_AGO_STEPS),
        metavar="N",
        help=f"o2mag's AGO steps for each real defect ({DEFAULT.ago_steps})",
    )
    add(
        "--token-steps",
        type=_within(0, MAX_TOKEN_STEPS),
        default=DRIFT.tokens.steps,
        metavar="N",
        help="driftremover's steps for each token (%(default)s)",
    )
    add("--no-focus", dest="focus", action="store_false", help="show the model the whole frame, as the paper does")
    add("--lowvram", action="store_true", help="ComfyUI's option of that name, for a small GPU")
    add("--cpu", action="store_true", help="do not use a GPU")


def _evaluating(parser: ArgumentParser) -> None:
    parser.set_defaults(command=evaluate)
    add, default = parser.add_argument, report.Protocol()
    add("dataset", type=Path, metavar="DIR", help="a generated dataset, in any format")
    add("--real", required=True, type=Path, metavar="DIR", help="real labelled photos; references are never scored")
    add("--name", metavar="WORD", help="the type of real defects that no folder or label names")
    add("--out", type=Path, metavar="DIR", help="for the report and its pictures (evaluation, in the dataset)")
    add("--steps", type=_within(1, report.MAX_STEPS), default=default.steps, metavar="N", help="(%(default)s)")
    add(
        "--size",
        type=_within(report.MIN_SIDE, report.MAX_SIDE),
        default=default.side,
        metavar="PIXELS",
        help="larger photos are scaled down to this longer side (%(default)s)",
    )
    add("--seed", type=_within(0, job.MAX_SEED), default=0, metavar="S", help="the detector's (0)")
    add(
        "--no-looks", dest="looks", action="store_false", help="skip type accuracy, KID and diversity, and their ResNet"
    )
    add("--cpu", action="store_true", help="do not use a GPU")


def _references(text: str) -> Fraction:
    if "/0" in text or not 0 < (amount := Fraction(text)) <= MAX_REFERENCES:
        raise ArgumentTypeError(f"must be a share, or a number up to {MAX_REFERENCES}")
    return amount


def _within(low: float, high: float) -> Callable[[str], float]:
    """Reads a whole number if the bounds are whole."""

    def number(text: str) -> float:
        if not low <= (value := type(low)(text)) <= high:
            raise ArgumentTypeError(f"must be from {low} to {high}")
        return value

    return number
