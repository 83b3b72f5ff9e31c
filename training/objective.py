"""The sandbox UNet's loss: denoising, with O2MAG's graft and boost in the loop and words tied to places."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from functools import partial
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor

from ..host import model as host_model
from ..host import patching
from ..host.sandbox_vae import CELL, Autoencoder
from ..methods.attention import attend
from ..methods.maps import probabilities
from ..methods.settings import DEFAULT
from .captions import CaptionEncoder
from .coarse import overshoot
from .courses import Batch

_DEFECT_WEIGHT = 5.0
_WORD_WEIGHT = 3.0
_LOOK_WEIGHT = 0.6
_SEEDED = 0.4  # the share of less noisy grafts whose defect is all there already, as after a seeded start
_GUIDED_WEIGHT = 0.3  # much more, and the model learns to ignore its prompt


@dataclass
class _Attention:
    """One batch's attention layers. Rows alternate between a pair's first and second example."""

    cells: Tensor  # (B, H, W): those that each row's defect touches
    grafted: Tensor  # for each pair, whether its second row reads its first
    warm: Tensor  # and whether that is in the warm start
    temperature: float
    bias: Tensor  # (B, 77), added to the logits of cells in the defect
    flags: Tensor
    places: Tensor  # (B, 2, H, W): where the object's and the defect's words should attend
    word_losses: list[Tensor] = field(default_factory=list)

    def self_attention(self, layer: int, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        heads, grid = options["n_heads"], patching.grid(options)
        active = (self.grafted if layer >= DEFAULT.first_layer else self.warm).repeat_interleave(2)
        active[::2] = False
        inside = F.adaptive_max_pool2d(self.cells.float(), (grid[0], grid[1])).flatten(1) > 0
        target = inside & active[:, None] & ~inside.all(1, keepdim=True)
        # Outside the mask the target is like its normal branch, so its own keys stand in for those.
        out = attend(q, k, v, heads, bias=_barred(target, q))
        queries = torch.where(self.warm.view(-1, 1, 1), q[::2], q[1::2])
        read = attend(queries, k[::2], v[::2], heads, temperature=self.temperature, bias=_barred(~inside[::2], q))
        return torch.where(target[..., None], read.repeat_interleave(2, dim=0), out)

    def cross_attention(self, q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
        heads, grid = options["n_heads"], patching.grid(options)
        places = F.adaptive_avg_pool2d(self.places, (grid[0], grid[1])).flatten(2)
        if self.places.shape[-1] // grid[-1] in (2, 4):
            shares = (self.flags @ probabilities(q, k, heads).mT).float().clamp(1e-5, 0.99)
            wanted = 0.005 + 0.4 * places
            cross_entropy = -(wanted * shares.log() + (1 - wanted) * (1 - shares).log())
            self.word_losses.append((cross_entropy.mean(2) * self.flags.amax(2)).mean())
        return attend(q, k, v, heads, bias=((places[:, 1, :, None] > 0) * self.bias[:, None])[:, None].to(q))

    def options(self, layers: Sequence[host_model.Layer]) -> dict[str, Any]:
        own = {layer: partial(_in_float32, partial(self.self_attention, number)) for number, layer in enumerate(layers)}
        cross = dict.fromkeys(layers, partial(_in_float32, self.cross_attention))
        return {"patches_replace": {"attn1": own, "attn2": cross}}


def _barred(keys: Tensor, like: Tensor) -> Tensor:
    """A bias that hides these keys. It is finite, so a row that hides them all does no harm."""
    return keys[:, None, None].to(like) * -1e4


def _in_float32(attention: Callable[..., Tensor], q: Tensor, k: Tensor, v: Tensor, options: dict[str, Any]) -> Tensor:
    """On a CPU, attention's backward pass is several times slower in bfloat16."""
    if q.device.type != "cpu":
        return attention(q, k, v, options)
    with torch.autocast("cpu", enabled=False):
        return attention(q.float(), k.float(), v.float(), options)


def losses(model: host_model.Model, text: CaptionEncoder, autoencoder: Autoencoder, batch: Batch) -> dict[str, Tensor]:
    """The terms to be summed.

    Guidance multiplies the difference between the two prompts' predictions by 7.5, and a small model's stray
    differences with it, unless the guided prediction is trained too.
    """
    device, guided = model.load_device, batch.guided
    images, cleans, labels, parts, holes = (tensor.to(device).float() for tensor in batch[3:])
    holes = holes[:, None]

    def doing(*tasks: str) -> Tensor:
        return torch.tensor([task in tasks for task in batch.tasks], device=device).view(-1, 1, 1, 1)

    def shared(draws: Tensor) -> Tensor:
        return torch.cat([draws[: len(draws) // 2]] * 2) if guided else draws

    latent, clean = autoencoder.encode(images), autoencoder.encode(cleans)
    grid = latent.shape[2], latent.shape[3]
    cells = F.adaptive_max_pool2d(labels, grid) > 0
    pairs = len(images) // 2
    timestep = ((torch.randperm(pairs) + torch.rand(pairs)) * 1000 / pairs).long().clamp(max=999).repeat_interleave(2)
    timestep = shared(timestep)
    sigma = host_model.noise_levels(model)[timestep].view(-1, 1, 1, 1).to(device)

    # Sampling starts from a good photo, which fades as sigma / onset once the defect begins to be drawn.
    onset = shared(torch.empty_like(sigma).uniform_(-0.5, 2.6).exp())
    leftover = doing("graft", "boost") * (sigma / onset).clamp(max=1)
    leftover *= shared(torch.rand_like(sigma)) > _SEEDED * (sigma < 2)
    noisy = latent.lerp(clean, leftover) + sigma * shared(torch.randn_like(latent))
    part, cover = (F.adaptive_avg_pool2d(pixels, grid) for pixels in (parts, labels))
    described = [bool(caption.defect and caption.look) for caption in batch.captions]
    noisy += torch.tensor(described).view_as(sigma).to(device) * overshoot(latent - clean, cover[:, None], holes, sigma)
    scale = (1 + sigma**2).sqrt()
    velocity = (noisy / scale**2 - latent) * scale / sigma

    context, flags, look_loss = text(batch.captions)
    boosted = doing("boost") | (doing("graft") & (torch.rand_like(sigma) < 0.5))
    grafted = doing("graft").flatten()[1::2]
    attention = _Attention(
        cells=cells,
        grafted=grafted,
        warm=grafted & (timestep[1::2] > 1000 * (1 - DEFAULT.warm_start)).to(device),
        temperature=DEFAULT.temperature if torch.rand(()) < 0.6 else 1.0,
        bias=flags[:, 1] * boosted.view(-1, 1) * torch.tensor(DEFAULT.boost).log(),
        flags=flags,
        places=torch.stack([part, cells], dim=1),
    )
    blanked = autoencoder.encode(images * (1 - F.interpolate(holes, scale_factor=CELL)))
    extra = doing("inpaint") * torch.cat([holes, blanked], dim=1)
    with torch.autocast(device.type, torch.bfloat16):
        predicted = model.model.diffusion_model(
            torch.cat([noisy / scale, extra], dim=1),
            timestep.to(device),
            context,
            transformer_options=attention.options(host_model.attention_layers(model)),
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
        terms["guided"] = _GUIDED_WEIGHT * (kept * negative.lerp(positive, DEFAULT.guidance).square()).mean()
    return terms
