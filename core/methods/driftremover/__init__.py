"""DriftRemover (Yao et al., IJCAI 2025): a learned token fills a box, steered by two energies."""

from ..interface import PAPER, Generator, MaskKind, Method, ModelKind, Setup
from .config import ALGORITHM, DriftRemoverConfig


class DriftRemover(Method[DriftRemoverConfig]):
    name = "driftremover"
    title = "DriftRemover"
    summary = "learns a token for the defect, and lets the model choose a shape in a box"
    model = ModelKind.INPAINTING
    mask = MaskKind.BOX
    algorithm = ALGORITHM
    presets = {PAPER: DriftRemoverConfig()}

    def start(self, setup: Setup) -> Generator:
        from .generator import DriftRemoverGenerator  # which imports ComfyUI

        return DriftRemoverGenerator(self.config, setup)
