"""Evaluate Dataset and Compare Recipes."""

import logging
from pathlib import Path
from typing import Any

from comfy_api.latest import io

from ..core.comfy import directories, memory
from ..core.comfy.checkpoints import inpainting_caution
from ..core.comfy.model import Clip, Model, Vae
from ..core.comfy.progress import in_editor
from ..core.comparison import recipes
from ..core.comparison.compare import Comparison
from ..core.comparison.config import ComparisonConfig
from ..core.comparison.split import split
from ..core.data import folders
from ..core.data.checking import checked
from ..core.data.files import numbered
from ..core.data.sets import MAX_REFERENCES
from ..core.data.sheet import stacked
from ..core.evaluation.config import EvaluationConfig
from ..core.evaluation.evaluate import evaluate
from ..core.evaluation.report import Report, files_in
from ..core.methods.interface import ModelKind
from . import results, sockets, widgets
from .sockets import ConfiguredSet


def _outputs() -> list[io.Output]:
    return [
        io.Image.Output(display_name="chart", tooltip="The ranking, and the real defects that were missed."),
        io.String.Output(display_name="report", tooltip="The verdict, and the figures behind it."),
    ]


def _saved(report: Report, folder: Path, remark: str = "") -> io.NodeOutput:
    """Save the report, and show its text, its chart and a link to its page."""
    page = report.save(folder)
    text = report.text(f"{page.relative_to(directories.output_folder()).as_posix()}, in ComfyUI's output folder.")
    text += remark
    shown = results.shown(text, picture=sockets.image(report.chart), files=[page])
    return io.NodeOutput(sockets.image(stacked([report.chart, report.missed])), text, ui=shown)


class EvaluateDataset(io.ComfyNode):
    """[Evaluating](evaluating.md) explains its verdict and its figures. Each run saves a new report in the dataset's
    folder, under `evaluation`, `evaluation_2` and so on.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        config = EvaluationConfig()
        return io.Schema(
            node_id="FlawsmithEvaluateDataset",
            display_name="Evaluate Dataset",
            category="Flawsmith/Finishing",
            description="Says whether a generated dataset gives a better detector than its real photos alone.",
            inputs=[
                widgets.dataset_folder(),
                io.String.Input(
                    "real_folder",
                    default="",
                    tooltip="Real labelled photos, within ComfyUI's input folder. References are never scored. "
                    "Leave it empty if the dataset holds your own validation photos.",
                ),
                widgets.widget(config, "steps"),
                widgets.widget(config, "size"),
                widgets.seed(config.options()["seed"].help),
                widgets.widget(config, "looks"),
                io.String.Input(
                    "after",
                    optional=True,
                    force_input=True,
                    tooltip="Generate Dataset's summary, so that it runs first.",
                ),
                *widgets.optional_widgets(config, "seeds", "pretrained"),
            ],
            outputs=_outputs(),
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        """Always run, since either folder may have changed."""
        return float("nan")

    @classmethod
    def execute(cls, *, folder: str, real_folder: str, after: str = "", **settings: Any) -> io.NodeOutput:
        config = EvaluationConfig().changed(**settings)
        dataset = directories.subfolder(directories.output_folder(), folder)
        photos = None
        if real_folder.strip():
            fence = directories.input_folder()
            photos = checked(folders.find_set(directories.subfolder(fence, real_folder), fence=fence, testing=True))
        report = evaluate(dataset, photos, config, memory.free_device(), in_editor())
        places = (directories.subfolder(dataset, name) for name in numbered("evaluation"))
        return _saved(report, next(place for place in places if not files_in(place)))


class CompareRecipes(io.ComfyNode):
    """[Evaluating](evaluating.md) explains its verdict. It keeps your own validation side, if the set has one.
    With no model connected it tries only `paste`. Run it again to go on where the time ran out.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        config = ComparisonConfig()
        return io.Schema(
            node_id="FlawsmithCompareRecipes",
            display_name="Compare Recipes",
            category="Flawsmith",
            description="Holds back some real defects, makes a small dataset with each method, and says which of them "
            "helps a detector most, if any does.",
            inputs=[
                *sockets.checkpoint_inputs(),
                sockets.set_input(),
                io.String.Input(
                    "folder",
                    default="flawsmith/comparison",
                    tooltip="The folder for the report and the small datasets, within ComfyUI's output folder.",
                ),
                widgets.widget(config, "recipes"),
                io.Int.Input(
                    "references",
                    default=0,
                    min=0,
                    max=MAX_REFERENCES,
                    tooltip="How many real defects of each type to train on. "
                    "0 takes your training side or, if you have no split, a third.",
                ),
                widgets.widget(config, "count"),
                widgets.widget(config, "minutes"),
                widgets.object_word(),
                widgets.widget(config, "steps"),
                widgets.widget(config, "size"),
                widgets.seed("Chooses the samples, and the detectors' first weights.", changes_itself=False),
                *widgets.optional_widgets(config, "seeds", "pretrained", "ago_steps", "token_steps"),
            ],
            outputs=_outputs(),
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        """Always run, since only the folder knows what is left to do."""
        return float("nan")

    @classmethod
    def execute(
        cls,
        *,
        defect_set: ConfiguredSet,
        folder: str,
        references: int,
        object: str,
        model: Model | None = None,
        clip: Clip | None = None,
        vae: Vae | None = None,
        **settings: Any,
    ) -> io.NodeOutput:
        config = ComparisonConfig().changed(**settings)
        checkpoint = sockets.checkpoint(model, clip, vae)
        job_settings = defect_set.settings.changed(object=object, seed=config.seed)
        chosen = recipes.chosen(config, job_settings, has_model=checkpoint is not None)
        path = directories.subfolder(directories.output_folder(), folder)
        sides = split(defect_set.inputs, references, config.size)
        models = None if checkpoint is None else lambda _: checkpoint
        comparison = Comparison(sides, config, path, models, memory.free_device(), in_editor())
        inpainters = {recipe.method.title for recipe in chosen if recipe.method.model is ModelKind.INPAINTING}
        caution = inpainting_caution(checkpoint) if checkpoint and inpainters else ""
        remark = f"\nFor {' and '.join(sorted(inpainters))}: {caution}" if caution else ""
        return _saved(comparison.report(chosen, _how_to, logging.info), path, remark)


def _how_to(recipe: recipes.Recipe) -> str:
    values = {"method": recipe.method.name, "preset": recipe.preset, **dict(recipe.changes)}
    wanted = ", ".join(f"{name} {value}" for name, value in values.items())
    return f"To make a full dataset with {recipe.name}, give this defect set to Generate Dataset, with {wanted}."
