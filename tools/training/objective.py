"""Computes the sandbox UNet's loss.

The main term is denoising, with O2MAG's key and value injection and its attention boost in the loop. Another term ties
the object's and the defect's words to their places in the picture.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.comfy import model as comfy_model
from ...core.comfy import patching
from ...core.comfy.sandbox_vae import CELL, Autoencoder
from ...core.diffusion.attention import attend
from ...core.diffusion.maps import probabilities
from ...core.diffusion.splits import Masks, touched
from ...core.methods.o2mag.config import O2MAGConfig
from ...core.methods.o2mag.equations.attention import Projections, inject
from ...core.methods.o2mag.triag import injected_layers
from .captions import CaptionEncoder
from .coarse import coarse_mask, overshoot
from .examples import Example

_PAPER = O2MAGConfig()

_DEFECT_WEIGHT = 5.0
_WORD_WEIGHT = 3.0
_APPEARANCE_WEIGHT = 0.6
_GUIDED_WEIGHT = 0.3  # much more, and the model learns to ignore its prompt


@dataclass
class _Attention:
    """Replaces the UNet's attention for one batch, whose rows alternate between a pair's first and second example."""

    masks: Masks
    injected: dict[int, bool]  # for each row with injection, whether it is in the warm start
    temperature: float
    bias: Tensor  # (B, 77), added to the logits of cells in the defect
    flags: Tensor  # (B, 2, 77): the object's and the defect's tokens
    places: Tensor  # (B, 2, H, W): where the object's and the defect's words should attend
    word_losses: list[Tensor] = field(default_factory=list)

    def self_attention(self, late: bool, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        """Attend, with each injected row reading the defect's keys and values from the row before it.

        In the warm start this happens in every layer, and with that row's queries too. After it, only in `late` ones.
        """
        heads = options["n_heads"]
        grid = patching.grid(options)
        active = [row for row, warm in self.injected.items() if warm or late]
        if not active:
            return attend(q, k, v, heads)
        queries, keys, values = q.split(1), k.split(1), v.split(1)
        out = []
        for row in range(len(queries)):
            if row not in active:
                out.append(attend(queries[row], keys[row], values[row], heads))
                continue
            source = row - 1
            defect = self.masks.split((source,), grid, q.device).inside
            warm_queries = queries[source] if self.injected[row] else None
            # Outside the mask the target is like its good photo, so its own keys and values stand in for that one's.
            injected = inject(
                queries[row],
                self.masks.split((row,), grid, q.device),
                heads,
                self.temperature,
                reference=Projections(keys[source], values[source], warm_queries).at((0,), defect),
                reference_rows=(0,),
                defect=defect,
                normal=Projections(keys[row], values[row]),
                normal_rows=(0,),
            )
            out.append(injected)
        return torch.cat(out)

    def cross_attention(self, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        """Attend with the boost, and record a loss on where the words attend at 1/2 and 1/4 of the latent's size."""
        heads = options["n_heads"]
        grid = patching.grid(options)
        places = F.adaptive_avg_pool2d(self.places, (grid[0], grid[1])).flatten(2)
        if self.places.shape[-1] // grid[-1] in (2, 4):
            shares = (self.flags @ probabilities(q, k, heads).mT).clamp(1e-5, 0.99)
            wanted = 0.005 + 0.4 * places
            cross_entropy = -(wanted * shares.log() + (1 - wanted) * (1 - shares).log())
            self.word_losses.append((cross_entropy.mean(2) * self.flags.amax(2)).mean())
        in_defect = places[:, 1, :, None] > 0
        bias = in_defect * self.bias[:, None]
        return attend(q, k, v, heads, bias=bias[:, None])

    def options(self, model: comfy_model.Model) -> dict[str, Any]:
        """Return the `transformer_options` that make ComfyUI use these two methods in every attention layer."""
        layers = comfy_model.attention_layers(model)
        late = injected_layers(model, _PAPER.first_layer)
        self_patches = {}
        for layer in layers:
            attention = partial(self.self_attention, layer in late)
            self_patches[layer] = partial(_in_float32, attention)
        cross_patches = dict.fromkeys(layers, partial(_in_float32, self.cross_attention))
        return {"patches_replace": {"attn1": self_patches, "attn2": cross_patches}}


def _in_float32(attention: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """Run attention in float32, because on a CPU its backward pass is several times slower in bfloat16."""
    with torch.autocast(q.device.type, enabled=False):
        return attention(q.float(), k.float(), v.float(), options)


def _timesteps(pairs: int) -> Tensor:
    """Draw a timestep for each row. They are stratified over the schedule, and a pair's two rows share theirs."""
    strata = torch.randperm(pairs) + torch.rand(pairs)
    per_pair = (strata * 1000 / pairs).long().clamp(max=999)
    return per_pair.repeat_interleave(2)


def losses(
    model: comfy_model.Model,
    text: CaptionEncoder,
    autoencoder: Autoencoder,
    examples: Sequence[Example],
    *,
    guided: bool,
) -> dict[str, Tensor]:
    """Return the terms of the loss by name, to be summed, for a batch of whole pairs.

    In a `guided` batch the second half repeats the first under the negative prompt. Guidance multiplies the halves'
    difference by 7.5, and a small model's stray differences with it, unless the guided prediction is trained too.
    """
    device = model.load_device

    def doing(*tasks: str) -> Tensor:
        """Flag the rows that have one of these tasks, in a shape that broadcasts over latents."""
        return torch.tensor([example.task in tasks for example in examples], device=device).view(-1, 1, 1, 1)

    def batch(name: str) -> Tensor:
        return torch.stack([getattr(example, name) for example in examples]).to(device)

    def shared(draws: Tensor) -> Tensor:
        """In a guided batch, give the second half the first half's random draws."""
        return torch.cat([draws[: len(draws) // 2]] * 2) if guided else draws

    latent = autoencoder.encode(batch("image"))
    clean = autoencoder.encode(batch("clean"))
    grid = latent.shape[2], latent.shape[3]
    cells = torch.stack([touched(label, grid) for label in batch("label")])
    timestep = shared(_timesteps(pairs=len(examples) // 2))
    sigma = comfy_model.training_sigmas(model)[timestep].view(-1, 1, 1, 1).to(device)

    # Sampling starts from a good photo, which fades as sigma / onset once the defect begins to be drawn.
    onset = shared(torch.empty_like(sigma).uniform_(-0.5, 2.6).exp())
    leftover = doing("inject", "boost") * (sigma / onset).clamp(max=1)
    noisy = latent.lerp(clean, leftover) + sigma * shared(torch.randn_like(latent))
    holes = torch.stack([coarse_mask(mask) for mask in cells])[:, None].float()
    part = F.adaptive_avg_pool2d(batch("part").float(), grid)
    cover = F.adaptive_avg_pool2d(batch("label").float(), grid)
    described = [bool(example.caption.defect and example.caption.appearance) for example in examples]
    excess = overshoot(latent - clean, cover[:, None], holes, sigma)
    noisy += torch.tensor(described).view_as(sigma).to(device) * excess
    scale = (1 + sigma**2).sqrt()  # 1 / c_in
    velocity = (noisy / scale**2 - latent) * scale / sigma

    context, flags, appearance_loss = text([example.caption for example in examples])
    boosted = doing("boost") | (doing("inject") & (torch.rand_like(sigma) < 0.5))
    attention = _Attention(
        masks=Masks(list(cells), cells.shape[1:]),
        injected={
            row: bool(timestep[row] > 1000 * (1 - _PAPER.warm_start))
            for row, example in enumerate(examples)
            if example.task == "inject"
        },
        temperature=_PAPER.temperature if torch.rand(()) < 0.6 else 1.0,
        bias=flags[:, 1] * boosted.view(-1, 1) * torch.tensor(_PAPER.boost).log(),
        flags=flags,
        places=torch.stack([part, cells], dim=1),
    )
    blanked = autoencoder.encode(batch("image") * (1 - F.interpolate(holes, scale_factor=CELL)))
    inpainting_input = doing("inpaint") * torch.cat([holes, blanked], dim=1)
    with torch.autocast(device.type, torch.bfloat16):
        predicted = model.model.diffusion_model(
            torch.cat([noisy / scale, inpainting_input], dim=1),
            timestep.to(device),
            context,
            transformer_options=attention.options(model),
        )

    to_draw = torch.where(doing("inpaint"), holes, cells[:, None])
    # A leftover at low noise makes a large target; damp those rows, so that they do not drown the rest.
    damping = 1 + (leftover / sigma) ** 2
    weight = (1 + _DEFECT_WEIGHT * to_draw) / damping
    # Without the inpainting input most of the error is unknowable. It would drown what a token says, hue above all.
    hue = torch.tensor([0.0, 1, 1, 0], device=device).view(4, 1, 1) * doing("inpaint", "blend")
    weight = weight * (1 + 3 * doing("inpaint") * holes) * (1 + 3 * hue * holes)
    error = predicted.float() - velocity
    terms = {
        "denoising": (weight * error.square()).mean(),
        "words": _WORD_WEIGHT * torch.stack(attention.word_losses).mean(),
        "looks": _APPEARANCE_WEIGHT * appearance_loss,
    }
    if guided:
        positive, negative = error.chunk(2)
        guided_error = negative.lerp(positive, _PAPER.guidance)
        guided_weight, _ = (weight * cells[:, None] * doing("inject")).chunk(2)
        terms["guided"] = _GUIDED_WEIGHT * (guided_weight * guided_error.square()).mean()
    return terms
