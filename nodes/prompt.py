"""Optimize Prompt (AGO)."""

from typing import Any

from comfy_api.latest import io

from ..host import ago
from ..host.model import Conditioning, Model
from ..host.progress import Progress
from ..methods.settings import DEFAULT, Settings
from . import sockets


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
                sockets.ago_steps_input("steps"),
                io.Float.Input(
                    "learning_rate", default=DEFAULT.ago_rate, min=0.0, max=1.0, step=1e-4, tooltip="Adam's step size."
                ),
                io.Float.Input(
                    "cfg",
                    default=DEFAULT.guidance,
                    min=1.0,
                    max=30.0,
                    step=0.1,
                    tooltip="The sampler's guidance scale.",
                ),
                sockets.seed_input("Chooses each step's timestep and noise."),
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
        settings, progress = Settings(ago_steps=steps, ago_rate=learning_rate, guidance=cfg), Progress(model, steps)
        return io.NodeOutput(
            ago.optimise_prompt(
                model, sockets.one_latent(latent), positive, negative, settings=settings, seed=seed, progress=progress
            )
        )
