"""What an image costs at SD 1.5's size, in plain images: stock KSampler, 50 guided steps, 512 px, VAE included."""

import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from ...core.comfy import prompt, stock
from ...core.comfy.model import Checkpoint
from ...core.comfy.passes import DIFFERENTIABLE
from ...core.data import memory
from ...core.data.photos import Photo
from ...core.data.sets import DefectSet
from ...core.methods.o2mag import O2MAG, ago
from ...core.methods.o2mag.config import PRESETS, O2MAGConfig
from ...core.pipeline.job import Job, JobSettings
from ...core.pipeline.pipeline import Pipeline, SampleId, sample_ids
from ...core.progress import Progress
from . import driftremover_speed, literal
from .full_size import random_weights

_SIDE = 512
_SHARING = 4
_GIB = 2**30
_PAPER = O2MAGConfig()


@dataclass(frozen=True)
class Effort:
    """`steps` of the paper's 50 are run, and the time inside the UNet is scaled up to all of them."""

    steps: int
    images: int
    ago_steps: int


def _now() -> float:
    if torch.cuda.is_available():
        torch.cuda.synchronize()
    return time.perf_counter()


def _timed(work: Callable[[], object], unet: nn.Module, scale: float = 1.0) -> float:
    """Return the seconds that some work takes, with its time inside the UNet multiplied by `scale`."""
    inside = [0.0]
    hooks = []
    if scale != 1:
        hooks = [
            unet.register_forward_pre_hook(lambda *_: inside.append(-_now())),
            unet.register_forward_hook(lambda *_: inside.append(_now()), always_call=True),
        ]
    began = _now()
    work()
    seconds = _now() - began
    for hook in hooks:
        hook.remove()
    return seconds + (scale - 1) * sum(inside)


@contextmanager
def _card(gigabytes: float, peaks: dict[str, float], name: str) -> Iterator[None]:
    """Fill all of a GPU but that much, the process's own share included, and note the most that was then taken."""
    if not torch.cuda.is_available():
        yield
        return
    stock.unload()
    free, total = torch.cuda.mem_get_info()
    own = total - free
    filler = torch.empty(max(int(total - gigabytes * _GIB), 0) if gigabytes else 0, dtype=torch.uint8, device="cuda")
    torch.cuda.reset_peak_memory_stats()
    before = torch.cuda.memory_reserved()
    yield
    peaks[name] = round((torch.cuda.max_memory_reserved() - before + own) / _GIB, 2)
    del filler


def _photo(seed: int) -> Tensor:
    return 0.4 + 0.2 * torch.rand(_SIDE, _SIDE, 3, generator=torch.Generator().manual_seed(seed))


def _mask() -> Tensor:
    """An ellipse that fills 8% of the window, as Focus on Defect would make a defect do."""
    rows, columns = torch.meshgrid(*[torch.arange(_SIDE) - _SIDE / 2] * 2, indexing="ij")
    return (rows / 65) ** 2 + (columns / 103) ** 2 < 1


def _image_seconds(checkpoint: Checkpoint, config: O2MAGConfig, images: int, sharing: int, scale: float) -> float:
    """Time one image. A first round on other photos prepares the reference, and warms up."""
    photos = max(images // sharing, 1)
    warming = images if torch.cuda.is_available() else 1
    real = memory.real_defects([_photo(0) - 0.3 * _mask()[..., None]], [_mask()], Photo.of)
    inputs = DefectSet({"crack": real}, memory.good_photos(map(_photo, range(1, 1 + warming + photos)), Photo.of))
    settings = JobSettings(focus=False, check=False)  # random weights draw noise, which the check would reject
    job = Job(inputs, O2MAG(config.changed(ago_steps=0)), settings, photos_in_turn=True)
    pipeline = Pipeline(job, checkpoint)
    list(pipeline.samples(sample_ids(["crack"], range(warming))))
    # Samples take the good photos in turn, so these come back to each photo `sharing` times.
    indexes = [warming + photo + turn * len(inputs.good) for photo in range(photos) for turn in range(sharing)]
    wanted = [SampleId("crack", index) for index in indexes]
    seconds = _timed(lambda: list(pipeline.samples(wanted)), checkpoint.model.model.diffusion_model, scale)
    return seconds / len(wanted)


def _ago_seconds(checkpoint: Checkpoint, steps: int) -> float:
    """Time one AGO step. The difference between a longer run and a shorter leaves out what each pays once."""
    model, clip, vae = checkpoint
    latent = vae.encode(_photo(0)[None])
    positive, negative = (prompt.Encoded.of(prompt.encode(clip, text)) for text in ("a crack", ""))

    def run(count: int) -> float:
        began = _now()
        ago.optimise(model, latent, positive, negative, O2MAGConfig(ago_steps=count), 0, Progress())
        return _now() - began

    if torch.cuda.is_available():
        run(steps)
    return (run(2 * steps) - run(steps)) / steps


def _authors_ago_seconds(checkpoint: Checkpoint, unet: nn.Module, steps: int) -> float:
    """Time the authors' AGO step: fp32, the photo encoded each time, and a backward pass for both prompts."""
    device = next(unet.parameters()).device
    photo = _photo(0)[None]
    with torch.inference_mode(False), torch.enable_grad():
        negative, positive = torch.randn(2, 1, 77, 768, device=device).unbind()
        positive = positive.clone().requires_grad_()
        adam = torch.optim.Adam([positive], _PAPER.ago_rate)

        def step() -> None:
            with torch.inference_mode():
                latent = checkpoint.vae.encode(photo)
            z = 0.18215 * latent.to(device)
            noise = torch.randn(1, 4, 64, 64, device=device)
            alpha = literal.ALPHAS[500]
            noisy = (alpha.sqrt() * z + (1 - alpha).sqrt() * noise).repeat(2, 1, 1, 1)
            contexts, options = torch.cat([negative, positive]), dict(DIFFERENTIABLE)
            rows = unet(noisy, noisy.new_full((2,), 500), context=contexts, transformer_options=options)
            adam.zero_grad()
            (rows[:1].lerp(rows[1:], _PAPER.guidance) - noise).square().mean().backward()
            adam.step()

        if torch.cuda.is_available():
            step()
        began = _now()
        for _ in range(steps):
            step()
        return (_now() - began) / steps


def _literal_seconds(checkpoint: Checkpoint, unet: nn.Module, steps: int) -> float:
    device = next(unet.parameters()).device
    vae = checkpoint.vae
    names = "empty", "negative", "positive", "reference_cond", "normal_cond"
    case = SimpleNamespace(**dict(zip(names, torch.randn(5, 1, 77, 768, device=device), strict=True)), tokens=[8])
    case.reference_mask = case.target_mask = _mask()[::8, ::8].to(device)

    def image(count: int) -> Tensor:
        case.reference_latent, case.normal_latent = (0.18215 * vae.encode(_photo(n)[None]).to(device) for n in (0, 1))
        return vae.decode(literal.run(unet, case, count, rows=2) / 0.18215)

    if torch.cuda.is_available():
        image(2)
    return _timed(lambda: image(steps), unet, _PAPER.steps / steps)


def _driftremover_seconds(checkpoint: Checkpoint, effort: Effort) -> dict[str, float]:
    """Time one sample, and one step of token learning. No two samples share a window."""
    real = memory.real_defects([_photo(0) - 0.3 * _mask()[..., None]], [_mask()], Photo.of)
    inputs = DefectSet({"crack": real}, memory.good_photos(map(_photo, range(1, 1 + 2 * effort.images)), Photo.of))
    timed = partial(_timed, unet=checkpoint.model.model.diffusion_model)
    return {
        "driftremover": driftremover_speed.sample_seconds(checkpoint, inputs, effort.images, timed),
        "token_step": driftremover_speed.token_step_seconds(checkpoint, inputs, effort.ago_steps, timed),
    }


@torch.inference_mode()
def measure(effort: Effort, cases: list[str], vram: tuple[float, float]) -> dict[str, object]:
    """`vram` is the gigabytes that generating and backward passes may use of a GPU, or 0 for all of it."""
    weights = random_weights()
    checkpoint = stock.checkpoint_from(weights)
    scale = _PAPER.steps / effort.steps
    paper = _PAPER.changed(steps=effort.steps)
    comfy_unet = checkpoint.model.model.diffusion_model
    images = {"paper": (paper, 1, scale), "paper_shared": (paper, _SHARING, scale), "fast": (PRESETS["fast"], 1, 1.0)}
    seconds: dict[str, float] = {}
    peaks: dict[str, float] = {}

    def note(name: str, value: float) -> None:
        seconds[name] = value
        print(f"{name:14}{value:10.3f} s", flush=True)

    with _card(vram[0], peaks, "generating"):
        stock.plain_image(checkpoint, 1)
        for name, fused in (("plain", False), ("plain_fused", True)):
            plain = partial(stock.plain_image, checkpoint, effort.steps, fused=fused)
            note(name, min(_timed(plain, comfy_unet, scale) for _ in range(3 if effort.images > 1 else 1)))
        for name in (name for name in images if name in cases):
            config, sharing, factor = images[name]
            note(name, _image_seconds(checkpoint, config, effort.images, sharing, factor))
    if "driftremover" in cases:
        with _card(vram[1], peaks, "driftremover"):
            inpainting = stock.checkpoint_from(random_weights(inpainting=True))
            for name, value in _driftremover_seconds(inpainting, effort).items():
                note(name, value)
        del inpainting
    timed_images = [name for name in (*images, "driftremover") if name in seconds]
    results = {name: round(seconds[name] / seconds["plain"], 3) for name in timed_images}
    results |= {f"{name}_against_fused": round(seconds[name] / seconds["plain_fused"], 3) for name in results}
    if "ago" in cases:
        with _card(vram[1], peaks, "ago"):
            note("ago", _ago_seconds(checkpoint, effort.ago_steps))
    if "ago" in cases or "literal" in cases:
        stock.unload()
        unet = stock.bare_unet(weights)
        if "ago" in cases:
            note("authors_ago", _authors_ago_seconds(checkpoint, unet, effort.ago_steps))
            results["ago_speed_up"] = round(seconds["authors_ago"] / seconds["ago"], 2)
        if "literal" in cases:
            note("literal", _literal_seconds(checkpoint, unet, effort.steps))
            results |= {
                f"{name}_speed_up": round(seconds["literal"] / seconds[name], 1) for name in images if name in seconds
            }
    device = torch.cuda.get_device_name() if torch.cuda.is_available() else f"{torch.get_num_threads()} CPU threads"
    setting = {"device": device, "dtype": str(checkpoint.model.model_dtype()), "steps_timed": effort.steps}
    return {
        **results,
        "seconds": {name: round(value, 3) for name, value in seconds.items()},
        "peak_gb": peaks,
        **setting,
    }
