"""The two nodes that patch a model's attention."""

from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.model import Clip, Conditioning, Model
from ..core.comfy.prompt import Encoded, word_positions
from ..core.methods.o2mag import dae, triag
from ..core.methods.o2mag.config import O2MAGConfig
from ..core.methods.o2mag.equations.ddim import Trajectory
from . import graph_checks, sockets, widgets


class TriBranchAttention(io.ComfyNode):
    """It stacks with Dual-Attention Enhancement in either order, and a second node of one kind replaces the first.
    Other packs' attention patches and ControlNets keep their effect on the sampled image; the two side branches see
    only LoRAs. Area conditioning is refused.

    It needs the trajectories' own sigmas, and refuses others before any work. Sample it in one of three ways:

    - SamplerCustomAdvanced with DDIM Sampler (Keep Background), DisableNoise, and DDIM Invert's sigmas and start
      latent.
    - The same with any stock sampler. The background may then drift.
    - KSampler (Advanced) with `add_noise` off, `ddim_uniform`, and the same steps, a divisor of 1000. It may drift
      here too.

    Where a sampler evaluates between two sigmas, the side branches are interpolated. KSampler alters the schedule
    for `dpm_2` and `uni_pc`, so use those through KSamplerSelect.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithTriBranchAttention",
            display_name="Tri-Branch Attention (TriAG)",
            category="Flawsmith/O2MAG",
            description="In the target mask the image attends to the real defect, and elsewhere to the good photo.",
            inputs=[
                sockets.model_input(),
                sockets.TrajectorySocket.Input("reference", tooltip="The defect photo's trajectory."),
                io.Mask.Input("reference_mask", tooltip="The defect, on the image that was inverted."),
                io.Conditioning.Input(
                    "reference_prompt", tooltip="The plain, unoptimised prompt: a photo of a {object}."
                ),
                sockets.TrajectorySocket.Input(
                    "normal", tooltip="The good photo's trajectory, of the same size and steps."
                ),
                sockets.target_mask_input(),
                io.Conditioning.Input(
                    "normal_prompt", tooltip="The plain, unoptimised prompt: a photo of a {object} with a {defect}."
                ),
                widgets.widget(O2MAGConfig(), "warm_start"),
                widgets.widget(O2MAGConfig(), "first_layer"),
            ],
            outputs=[io.Model.Output(tooltip="Sample it at the trajectories' sigmas.")],
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        reference: Trajectory,
        reference_mask: Tensor,
        reference_prompt: Conditioning,
        normal: Trajectory,
        target_mask: Tensor,
        normal_prompt: Conditioning,
        warm_start: float,
        first_layer: int,
    ) -> io.NodeOutput:
        config = O2MAGConfig().changed(warm_start=warm_start, first_layer=first_layer)
        reference_mask = graph_checks.window_mask(cls, reference_mask, "reference_mask")
        target_mask = graph_checks.window_mask(cls, target_mask, "target_mask")
        reference_branch = triag.Branch(reference, Encoded.of(reference_prompt), reference_mask)
        normal_branch = triag.Branch(normal, Encoded.of(normal_prompt), target_mask)
        return io.NodeOutput(triag.patch(model, [reference_branch], [normal_branch], config))


class DualAttentionEnhancement(io.ComfyNode):
    """Alone it only boosts the word, since `temperature` acts on the keys that Tri-Branch Attention injects."""

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithDualAttentionEnhancement",
            display_name="Dual-Attention Enhancement (DAE)",
            category="Flawsmith/O2MAG",
            description="In the target mask, boosts the defect word and sharpens Tri-Branch Attention, if present.",
            inputs=[
                sockets.model_input(),
                sockets.clip_input(),
                sockets.target_mask_input(),
                io.String.Input(
                    "prompt",
                    default="a photo of a part with a crack",
                    multiline=True,
                    tooltip="The text of the sampler's positive prompt.",
                ),
                widgets.defect_word("The word or words in the prompt that name the defect."),
                widgets.widget(O2MAGConfig(), "boost"),
                widgets.widget(O2MAGConfig(), "temperature"),
                widgets.widget(O2MAGConfig(), "boost_start", name="start"),
                widgets.widget(O2MAGConfig(), "boost_end", name="end"),
            ],
            outputs=[io.Model.Output(tooltip="Works alone, or before or after Tri-Branch Attention.")],
            hidden=graph_checks.HIDDEN,
        )

    @classmethod
    def execute(
        cls,
        *,
        model: Model,
        clip: Clip,
        target_mask: Tensor,
        prompt: str,
        defect: str,
        boost: float,
        temperature: float,
        start: float,
        end: float,
    ) -> io.NodeOutput:
        config = O2MAGConfig().changed(boost=boost, temperature=temperature, boost_start=start, boost_end=end)
        mask = graph_checks.window_mask(cls, target_mask, "target_mask")
        return io.NodeOutput(dae.patch(model, [mask], word_positions(clip, prompt, defect), config))
