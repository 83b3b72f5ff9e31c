"""DriftRemover (Yao et al., IJCAI 2025): a learned token fills a box, steered by two energies."""

from ..interface import Generator, MaskKind, Method, ModelKind, Setup
from .config import ALGORITHM, PRESETS, DriftRemoverConfig


class DriftRemover(Method[DriftRemoverConfig]):
    name = "driftremover"
    title = "DriftRemover"
    summary = "learns a token for the defect, and lets the model choose a shape in a box"
    model = ModelKind.INPAINTING
    mask = MaskKind.BOX
    algorithm = ALGORITHM
    presets = PRESETS
    preset_help = "For driftremover, fast learns its tokens in a few large steps, and makes fewer of AAR's moves."

    def start(self, setup: Setup) -> Generator:
        from .generator import DriftRemoverGenerator  # which imports ComfyUI

        return DriftRemoverGenerator(self.config, setup)
