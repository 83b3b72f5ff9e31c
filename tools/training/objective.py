"""The sandbox UNet's loss: denoising, with O2MAG's graft and boost in the loop and words tied to places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ...core.comfy import model as host_model
from ...core.comfy import patching
from ...core.comfy.sandbox_vae import CELL, Autoencoder
from ...core.diffusion.attention import attend
from ...core.diffusion.cells import Region, touched
from ...core.diffusion.maps import probabilities
from ...core.methods.o2mag.equations.attention import Projections, inject
from ...core.methods.o2mag.config import O2MAGConfig
from .captions import CaptionEncoder
from .coarse import coarse_mask, overshoot
from .examples import Example

_DEFECT_WEIGHT = 5.0
_WORD_WEIGHT = 3.0
_LOOK_WEIGHT = 0.6
_GUIDED_WEIGHT = 0.3  # much more, and the model learns to ignore its prompt


@dataclass
class _Attention:
    """One batch's attention layers. Rows alternate between a pair's first and second example."""

    regions: list[Region]
    grafted: dict[int, bool]  # row: whether it is in the warm start
    temperature: float
    bias: Tensor  # (B, 77), added to the logits of cells in the defect
    flags: Tensor
    places: Tensor  # (B, 2, H, W): where the object's and the defect's words should attend
    word_losses: list[Tensor] = field(default_factory=list)

    def self_attention(self, late: bool, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        heads, grid = options["n_heads"], patching.grid(options)
        active = [row for row, warm in self.grafted.items() if warm or late]
        if not active:
            return attend(q, k, v, heads)
        rows = list(zip(q.split(1), k.split(1), v.split(1), strict=True))
        out = []
        for row, own in enumerate(rows):
            if row not in active:
                out.append(attend(*own, heads))
                continue
            target = self.regions[row].split(grid, q)
            defect = self.regions[row - 1].split(grid, q).inside
            reference = Projections(*rows[row - 1][1:], rows[row - 1][0] if self.grafted[row] else None).at(defect)
            normal = Projections(*own[1:]).at(target.outside)  # outside the mask the two are alike
            out.append(inject(own[0], reference, normal, target, heads, self.temperature))
        return torch.cat(out)

    def cross_attention(self, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        heads, grid = options["n_heads"], patching.grid(options)
        places = F.adaptive_avg_pool2d(self.places, (grid[0], grid[1])).flatten(2)
        if self.places.shape[-1] // grid[-1] in (2, 4):
            shares = (self.flags @ probabilities(q, k, heads).mT).clamp(1e-5, 0.99)
            wanted = 0.005 + 0.4 * places
            cross_entropy = -(wanted * shares.log() + (1 - wanted) * (1 - shares).log())
            self.word_losses.append((cross_entropy.mean(2) * self.flags.amax(2)).mean())
        return attend(q, k, v, heads, bias=((places[:, 1, :, None] > 0) * self.bias[:, None])[:, None])

    def options(self, model: host_model.Model) -> dict[str, Any]:
        layers, late = host_model.attention_layers(model), host_model.injected_layers(model, O2MAGConfig().first_layer)
        own = {layer: partial(_in_float32, partial(self.self_attention, layer in late)) for layer in layers}
        cross = dict.fromkeys(layers, partial(_in_float32, self.cross_attention))
        return {"patches_replace": {"attn1": own, "attn2": cross}}


def _in_float32(attention: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """On a CPU, attention's backward pass is several times slower in bfloat16."""
    with torch.autocast(q.device.type, enabled=False):
        return attention(q.float(), k.float(), v.float(), options)


def losses(
    model: host_model.Model,
    text: CaptionEncoder,
    autoencoder: Autoencoder,
    examples: Sequence[Example],
    *,
    guided: bool,
) -> dict[str, Tensor]:
    """The terms to be summed, for a batch of whole pairs.

    In a `guided` batch the second half repeats the first under the negative prompt. Guidance multiplies the halves'
    difference by 7.5, and a small model's stray differences with it, unless the guided prediction is trained too.
    """
    device = model.load_device

    def doing(*tasks: str) -> Tensor:
        return torch.tensor([example.task in tasks for example in examples], device=device).view(-1, 1, 1, 1)

    def batch(name: str) -> Tensor:
        return torch.stack([getattr(example, name) for example in examples]).to(device)

    def shared(draws: Tensor) -> Tensor:
        return torch.cat([draws[: len(draws) // 2]] * 2) if guided else draws

    latent, clean = autoencoder.encode(batch("image")), autoencoder.encode(batch("clean"))
    grid = latent.shape[2], latent.shape[3]
    cells = torch.stack([touched(label, grid) for label in batch("label")])
    pairs = len(examples) // 2
    timestep = ((torch.randperm(pairs) + torch.rand(pairs)) * 1000 / pairs).long().clamp(max=999).repeat_interleave(2)
    timestep = shared(timestep)
    sigma = host_model.training_sigmas(model)[timestep].view(-1, 1, 1, 1).to(device)

    # Sampling starts from a good photo, which fades as sigma / onset once the defect begins to be drawn.
    onset = shared(torch.empty_like(sigma).uniform_(-0.5, 2.6).exp())
    leftover = doing("graft", "boost") * (sigma / onset).clamp(max=1)
    noisy = latent.lerp(clean, leftover) + sigma * shared(torch.randn_like(latent))
    holes = torch.stack([coarse_mask(mask) for mask in cells])[:, None].float()
    part, cover = (F.adaptive_avg_pool2d(batch(name).float(), grid) for name in ("part", "label"))
    described = [bool(example.caption.defect and example.caption.look) for example in examples]
    noisy += torch.tensor(described).view_as(sigma).to(device) * overshoot(latent - clean, cover[:, None], holes, sigma)
    scale = (1 + sigma**2).sqrt()
    velocity = (noisy / scale**2 - latent) * scale / sigma

    context, flags, look_loss = text([example.caption for example in examples])
    boosted = doing("boost") | (doing("graft") & (torch.rand_like(sigma) < 0.5))
    attention = _Attention(
        regions=[Region(mask) for mask in cells],
        grafted={
            row: bool(timestep[row] > 1000 * (1 - O2MAGConfig().warm_start))
            for row, example in enumerate(examples)
            if example.task == "graft"
        },
        temperature=O2MAGConfig().temperature if torch.rand(()) < 0.6 else 1.0,
        bias=flags[:, 1] * boosted.view(-1, 1) * torch.tensor(O2MAGConfig().boost).log(),
        flags=flags,
        places=torch.stack([part, cells], dim=1),
    )
    blanked = autoencoder.encode(batch("image") * (1 - F.interpolate(holes, scale_factor=CELL)))
    extra = doing("inpaint") * torch.cat([holes, blanked], dim=1)
    with torch.autocast(device.type, torch.bfloat16):
        predicted = model.model.diffusion_model(
            torch.cat([noisy / scale, extra], dim=1),
            timestep.to(device),
            context,
            transformer_options=attention.options(model),
        )
    # A leftover at low noise makes a large target; damp those rows, so that they do not drown the rest.
    weight = (1 + _DEFECT_WEIGHT * torch.where(doing("inpaint"), holes, cells[:, None])) / (1 + (leftover / sigma) ** 2)
    # Without the inpainting input most of the error is unknowable. It would drown what a token says, hue above all.
    hue = torch.tensor([0.0, 1, 1, 0], device=device).view(4, 1, 1) * doing("inpaint", "blend")
    weight = weight * (1 + 3 * doing("inpaint") * holes) * (1 + 3 * hue * holes)
    error = predicted.float() - velocity
    terms = {
        "denoising": (weight * error.square()).mean(),
        "words": _WORD_WEIGHT * torch.stack(attention.word_losses).mean(),
        "looks": _LOOK_WEIGHT * look_loss,
    }
    if guided:
        positive, negative = error.chunk(2)
        kept = (weight * cells[:, None] * doing("graft")).chunk(2)[0]
        terms["guided"] = _GUIDED_WEIGHT * (kept * negative.lerp(positive, O2MAGConfig().guidance).square()).mean()
    return terms
