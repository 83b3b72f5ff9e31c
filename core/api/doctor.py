"""Checking a machine."""

import logging
from collections.abc import Callable
from pathlib import Path

import torch

from ..data.files import Store, require_writable
from ..doctor.config import DoctorConfig
from ..doctor.report import Diagnosis
from .common import DEFAULT_CHECKPOINT, AnyPath, load_checkpoint

DOCTOR = "doctor"

_logger = logging.getLogger("flawsmith")


@torch.inference_mode()
def doctor(
    *,
    out: AnyPath = "output",
    checkpoint: AnyPath = DEFAULT_CHECKPOINT,
    cpu: bool = False,
    lowvram: bool = False,
    log: Callable[[str], object] = _logger.info,
    **settings: int,
) -> Diagnosis:
    """Check that Flawsmith works on this machine with this checkpoint, and write a report that holds no path.

    Args:
        out: report.txt and report.png go in its subfolder "doctor", in place of any earlier ones.
        checkpoint: "sd15", "sandbox" or a text-to-image .safetensors file.
        cpu: Do not use a GPU.
        lowvram: Use ComfyUI's mode for a small GPU.
        log: Is given the report's text, check by check.
        settings: `steps` and `ago_steps`, which docs/doctor.md describes.

    Returns:
        Each check's finding, and whether all `passed`. A check that fails or crashes raises nothing.

    Raises:
        InputError: The checkpoint cannot be loaded, or a setting or `out` cannot be used.
    """
    config = DoctorConfig().changed(**settings)
    folder = Path(out) / DOCTOR
    require_writable(folder)
    loaded = load_checkpoint(str(checkpoint), inpainting=False, cpu=cpu, lowvram=lowvram, log=_logger.debug)
    from ..doctor.examination import examine  # which cannot be imported before ComfyUI has been found

    diagnosis = examine(loaded, Path(checkpoint).name, config, log)
    store = Store(folder)
    with store.locked():
        store.put({"report.txt": f"{diagnosis.text()}\n".encode(), "report.png": diagnosis.picture().png()})
    return diagnosis
