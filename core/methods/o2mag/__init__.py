"""O2MAG (Rao et al., CVPR 2026): a good photo is redrawn while its attention reads a real defect."""

from ..interface import Generator, MaskKind, Method, ModelKind, Setup
from .config import ALGORITHM, PRESETS, O2MAGConfig


class O2MAG(Method[O2MAGConfig]):
    name = "o2mag"
    title = "O2MAG"
    summary = "redraws the target mask while attending to the real defect"
    model = ModelKind.TEXT_TO_IMAGE
    mask = MaskKind.OUTLINE
    algorithm = ALGORITHM
    presets = PRESETS
    preset_help = (
        "For o2mag, seeded starts part-way down, from the real defect pasted into the mask. "
        "fast does that in a few steps, with no AGO. blended is fast, but keeps more of the real defect."
    )

    @property
    def gains_from_shared_windows(self) -> bool:
        return self.config.inverted

    def start(self, setup: Setup) -> Generator:
        from .generator import O2MAGGenerator  # which imports ComfyUI

        return O2MAGGenerator(self.config, setup)
