"""DDIM Invert, and the sampler that walks back down its trajectory."""

from collections.abc import Sequence
from typing import Any

from comfy_api.latest import io
from torch import Tensor

from ..core.comfy import prompt
from ..core.comfy.guides import Guide
from ..core.comfy.model import Clip, Model
from ..core.comfy.progress import in_editor
from ..core.methods.o2mag import inversion
from ..core.methods.o2mag.config import O2MAGConfig
from ..core.methods.o2mag.equations.ddim import Trajectory
from ..core.methods.o2mag.sampler import background_sampler
from . import graph_checks, sockets, widgets


def trajectory_outputs(model: Model, trajectory: Trajectory) -> io.NodeOutput:
    """A trajectory, with the start latent and the sigmas that a sampler needs to walk down it."""
    start = {"samples": inversion.start_latent(model, trajectory)}
    return io.NodeOutput(trajectory, start, trajectory.sigmas.clone())


class DDIMInvert(io.ComfyNode):
    """Invert the defect photo's window and the good photo's with the same model and steps. It sees LoRAs, but not
    ControlNets or other patches.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithDDIMInvert",
            display_name="DDIM Invert",
            category="Flawsmith/O2MAG",
            description="Takes a photo's latent up to noise, with an empty prompt, and keeps every step.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                io.Latent.Input("latent", tooltip="One photo or window, from VAE Encode."),
                widgets.widget(O2MAGConfig(), "steps"),
            ],
            outputs=[
                sockets.TrajectorySocket.Output(display_name="trajectory", tooltip="The latent at every sigma."),
                io.Latent.Output(
                    display_name="start_latent", tooltip="The noisiest latent. Sample it with no added noise."
                ),
                io.Sigmas.Output(display_name="sigmas", tooltip="The trajectory's sigmas, for the sampler."),
            ],
        )

    @classmethod
    def execute(cls, model: Model, clip: Clip, latent: dict[str, Any], steps: int) -> io.NodeOutput:
        config = O2MAGConfig().changed(steps=steps)
        sigmas = inversion.schedule(model, config.steps)
        empty = prompt.encode(clip, "")
        progress = in_editor(model, config.steps)
        (trajectory,) = inversion.invert(model, sockets.one_latent(latent), empty, sigmas, progress)
        return trajectory_outputs(model, trajectory)


class BackgroundSampler(io.ComfyNode):
    """It refuses any sigmas but the trajectory's, and a start latent with noise added, before any work."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithBackgroundSampler",
            display_name="DDIM Sampler (Keep Background)",
            category="Flawsmith/O2MAG",
            description="DDIM for SamplerCustomAdvanced. Each step restores the good photo outside the mask.",
            inputs=[
                sockets.TrajectorySocket.Input("normal", tooltip="The good photo's trajectory."),
                sockets.target_mask_input(),
                sockets.guidance_input(),
            ],
            outputs=[io.Sampler.Output(tooltip="Use it with DisableNoise and DDIM Invert's sigmas and start latent.")],
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(cls, normal: Trajectory, target_mask: Tensor, guidance: Sequence[Guide] = ()) -> io.NodeOutput:
        mask = graph_checks.window_mask(cls, target_mask, "target_mask")
        return io.NodeOutput(background_sampler([normal], [mask], guidance))
