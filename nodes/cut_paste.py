"""The two stages of a cut-paste start: pasting the real defect, and starting O2MAG part-way down from the result."""

from typing import Any

import numpy as np
import torch
from comfy_api.latest import io
from torch import Tensor

from ..core.comfy.model import Model
from ..core.compositing.cut_paste import JitterConfig, SourcePatch
from ..core.data.photos import Photo
from ..core.methods.o2mag import inversion
from ..core.methods.o2mag.config import PRESETS
from ..core.methods.o2mag.equations.ddim import Trajectory
from ..core.placement.outline import Outline
from ..core.placement.pieces import pieces
from ..core.placement.raster import onto, whole
from ..core.placement.search import TargetMask
from ..core.placement.spots import spots
from . import origins, sockets, widgets
from .ddim import trajectory_outputs

_SEEDED = PRESETS["seeded"]


class CutAndPaste(io.ComfyNode):
    """This is the `paste` method as one stage, and it needs no model. The defect is turned and scaled to fit the target
    mask, and relit for the new surface. Use its image as it is, or let O2MAG redraw it through Seeded Start.

    Each separate spot of the target mask gets a defect of its own. If the real photo shows several, that is the one
    whose shape is most like the spot's.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithCutAndPaste",
            display_name="Cut and Paste Defect",
            category="Flawsmith/Preparing",
            description="Warps a real defect into a target mask on a good photo, at full resolution.",
            inputs=[
                io.Image.Input("defect_photo", tooltip="One photo of a real defect."),
                io.Mask.Input("defect_mask", tooltip="The defect on that photo."),
                io.Image.Input("photo", tooltip="One full-size good photo."),
                io.Mask.Input("target_mask", tooltip="Where the defect goes on the good photo."),
                widgets.widget(JitterConfig(), "strength"),
                widgets.widget(JitterConfig(), "tint"),
                widgets.seed("Chooses the defect's contrast and colour."),
            ],
            outputs=[io.Image.Output(display_name="image", tooltip="The good photo, changed only in the target mask.")],
        )

    @classmethod
    def execute(
        cls,
        *,
        defect_photo: Tensor,
        defect_mask: Tensor,
        photo: Tensor,
        target_mask: Tensor,
        seed: int,
        **jitter: float,
    ) -> io.NodeOutput:
        real = sockets.one_image(defect_photo, "defect_photo")
        real_mask = sockets.defect_mask(defect_mask, "defect_mask", real)
        defects = pieces(real_mask)
        likenesses = torch.stack([Outline(piece).likeness for _, piece in defects])
        pixels = sockets.one_image(photo, "photo")
        config = JitterConfig().changed(**jitter)
        rng = np.random.default_rng(seed)
        for spot in spots(sockets.defect_mask(target_mask, "target_mask", pixels), "target_mask"):
            target = TargetMask.in_place(spot)
            most_alike = (likenesses - target.outline.likeness).norm(dim=1).argmin()
            box, piece = defects[most_alike]
            patch = SourcePatch(Photo.exact(real), onto(piece, box, whole(real_mask.shape)))
            pixels = patch.pasted(Photo.exact(pixels), whole(spot.shape), target, config.draw(rng))
        return io.NodeOutput(origins.marked(pixels[None], origins.of_good(photo)))


class SeededStart(io.ComfyNode):
    """This is the start of the `seeded` preset. Wire it into the stage-by-stage graph like this:

    1. Put Cut and Paste Defect's image through a Focus on Defect that has the good photo's mask and `match`, and encode
       it.
    2. Give this node's trajectory to DDIM Sampler (Keep Background), and its start latent and sigmas to the sampler.
       Tri-Branch Attention keeps the good photo's own trajectory.
    3. Connect Cut and Paste Defect's image to Paste Back's `pasted`.
    """

    @classmethod
    def define_schema(cls) -> io.Schema:
        return io.Schema(
            node_id="FlawsmithSeededStart",
            display_name="Seeded Start (SDEdit)",
            category="Flawsmith/O2MAG",
            description="Starts sampling part-way down, from a window with the real defect pasted in.",
            inputs=[
                sockets.model_input(),
                sockets.TrajectorySocket.Input("normal", tooltip="The good window's trajectory, from DDIM Invert."),
                io.Latent.Input("pasted", tooltip="The same window with the defect pasted in, from VAE Encode."),
                widgets.widget(_SEEDED, "seeded_start"),
            ],
            outputs=[
                sockets.TrajectorySocket.Output(
                    display_name="trajectory", tooltip="For the DDIM sampler's background."
                ),
                io.Latent.Output(display_name="start_latent", tooltip="Sample it with no added noise."),
                io.Sigmas.Output(display_name="sigmas", tooltip="The sigmas that are left, for the sampler."),
            ],
        )

    @classmethod
    def execute(cls, model: Model, normal: Trajectory, pasted: dict[str, Any], seeded_start: float) -> io.NodeOutput:
        inversion.require_text_to_image(model)
        start = _SEEDED.changed(seeded_start=seeded_start).cut_paste_start
        trajectory = inversion.cut_paste_start(model, normal, sockets.one_latent(pasted), start)
        return trajectory_outputs(model, trajectory)
