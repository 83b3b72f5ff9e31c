"""Optimize Prompt (AGO), and saving and loading its result."""

from contextlib import suppress
from pathlib import Path
from typing import Any

from comfy_api.latest import io, ui

from ..core.comfy import directories, prompt_files, saved
from ..core.comfy.model import Conditioning, Model
from ..core.comfy.progress import in_editor
from ..core.errors import InputError
from ..core.methods.o2mag import ago
from ..core.methods.o2mag.config import O2MAGConfig
from . import sockets, widgets


class OptimizePrompt(io.ComfyNode):
    """The result is [cached by content](datasets.md#long-jobs), so a photo and a prompt are paid for once. It sees
    LoRAs, but not ControlNets or other patches.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithOptimizePrompt",
            display_name="Optimize Prompt (AGO)",
            category="Flawsmith/O2MAG",
            description="Moves an encoded prompt towards what the defect photo shows. The model is not changed.",
            inputs=[
                sockets.model_input(),
                io.Latent.Input("latent", tooltip="The defect photo or its window, from VAE Encode."),
                io.Conditioning.Input(
                    "positive", tooltip="The prompt to start from: a photo of a {object} with a {defect}."
                ),
                io.Conditioning.Input("negative", tooltip="The negative prompt that the sampler will use."),
                widgets.widget(O2MAGConfig(), "ago_steps", name="steps"),
                widgets.widget(O2MAGConfig(), "ago_rate", name="learning_rate"),
                widgets.widget(O2MAGConfig(), "guidance", name="cfg"),
                widgets.seed("Chooses each step's timestep and noise."),
            ],
            outputs=[io.Conditioning.Output(display_name="positive", tooltip="For the sampler's positive input only.")],
        )

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        latent: dict[str, Any],
        positive: Conditioning,
        negative: Conditioning,
        steps: int,
        learning_rate: float,
        cfg: float,
        seed: int,
    ) -> io.NodeOutput:
        config = O2MAGConfig().changed(ago_steps=steps, ago_rate=learning_rate, guidance=cfg)
        reference = sockets.one_latent(latent)
        progress = in_editor(model, config.ago_steps)
        optimised = ago.optimise_prompt(
            model, reference, positive, negative, config=config, seed=seed, progress=progress
        )
        return io.NodeOutput(optimised)


def _file(name: str) -> Path:
    """Resolve a prompt's name to its file. Both are checked, since the file may be a link."""
    root = directories.output_folder()
    stem = directories.subfolder(root, name.strip().removesuffix(saved.SUFFIX))
    return directories.subfolder(root, f"{stem.relative_to(root)}{saved.SUFFIX}")


def _meant(name: str) -> Path:
    """The file that Load Prompt reads for a name."""
    return _file(saved.meant(name, prompt_files.listed(directories.output_folder())) or name)


def _shown(file: Path) -> str:
    return file.relative_to(directories.output_folder()).as_posix()


class SavePrompt(io.ComfyNode):
    """The `.safetensors` file holds `context` and `pooled_output`. A name that another prompt has gets a number."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithSavePrompt",
            display_name="Save Prompt",
            category="Flawsmith/O2MAG",
            description="Saves an optimised prompt, to share it or to use it without its photo.",
            inputs=[
                io.Conditioning.Input("positive", tooltip="From Optimize Prompt (AGO)."),
                io.String.Input(
                    "name", default="flawsmith/prompt", tooltip="The file's name, within ComfyUI's output folder."
                ),
            ],
            outputs=[io.String.Output(display_name="name", tooltip="The name that it got, for Load Prompt.")],
            is_output_node=True,
        )

    @classmethod
    def fingerprint_inputs(cls, **_: object) -> float:
        """Always run, since the file may have been deleted."""
        return float("nan")

    @classmethod
    def execute(cls, positive: Conditioning, name: str) -> io.NodeOutput:
        written = _shown(prompt_files.write(positive, _file(name)))
        return io.NodeOutput(written, ui=ui.PreviewText(f"Saved as {written}."))


class LoadPrompt(widgets.PicksSavedFile):
    """Use it with the checkpoint that it was optimised on, and give DAE the text that it started from.

    The list has the newest prompt first, and the R key refreshes it. Through the API, a name without `.safetensors`
    stands for the last prompt that was saved under it.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithLoadPrompt",
            display_name="Load Prompt",
            category="Flawsmith/O2MAG",
            description="Loads a prompt that Save Prompt wrote, in place of Optimize Prompt (AGO).",
            inputs=[
                io.Combo.Input(
                    "name",
                    options=prompt_files.listed(directories.output_folder()),
                    tooltip="A prompt in ComfyUI's output folder. The newest is first.",
                )
            ],
            outputs=[io.Conditioning.Output(display_name="positive", tooltip="For the sampler's positive input only.")],
        )

    @classmethod
    def fingerprint_inputs(cls, name: str | None) -> object:
        """Run again when the file changes. A linked name arrives as None, and then the node always runs."""
        with suppress(InputError, OSError):
            file = _meant(name or "")
            return str(file), file.stat().st_mtime
        return float("nan")

    @classmethod
    def execute(cls, name: str) -> io.NodeOutput:
        file = _meant(name)
        return io.NodeOutput(prompt_files.read(file), ui=ui.PreviewText(f"Loaded {_shown(file)}."))
