"""Runs the checks in order, on the sample photos that ship with the pack."""

from collections.abc import Callable
from functools import partial

from ..comfy import checkpoints, machine
from ..comfy.model import Checkpoint
from ..methods.o2mag.config import O2MAGConfig
from ..progress import Progress, on_terminal
from . import device, drawing, gradient, inversion
from .config import DoctorConfig
from .report import Diagnosis, Finding


def examine(checkpoint: Checkpoint, name: str, config: DoctorConfig, log: Callable[[str], object]) -> Diagnosis:
    """`log` is given each part of the report's text as soon as it is known."""
    setting = [machine.software(), checkpoints.description(name, checkpoint)]
    log("\n".join(setting))
    # The paper's settings, whichever preset the model prefers: the others start from a pasted copy of the defect.
    method = O2MAGConfig(steps=config.steps, ago_steps=config.ago_steps)
    drawn: drawing.Drawn | None = None

    def sample_defect(progress: Progress) -> Finding:
        nonlocal drawn
        drawn = drawing.draw(checkpoint, method, progress)
        return drawing.check_defect(drawn)

    checks: dict[str, Callable[[Progress], Finding]] = {
        "Device and memory": lambda _: device.check(checkpoint),
        "Inversion": partial(inversion.check, checkpoint, config.steps),
        "Gradient": partial(gradient.check, checkpoint, method),
        "Sample defect": sample_defect,
        "Speed": lambda _: drawing.check_speed(drawn, config.steps),
    }
    findings = {}
    for title, check in checks.items():
        with on_terminal() as progress:
            findings[title] = Finding.of(partial(check, progress))
        log(findings[title].text(title))
    diagnosis = Diagnosis(setting, findings)
    log(diagnosis.verdict)
    return diagnosis
