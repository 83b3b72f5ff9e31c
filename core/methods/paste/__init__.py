"""Paste: the real defect, warped into the target mask. It needs no model, and not even ComfyUI."""

from ..interface import PAPER, Generator, MaskKind, Method, ModelKind, Setup
from .config import PasteConfig
from .generator import PasteGenerator


class Paste(Method[PasteConfig]):
    name = "paste"
    title = "Paste"
    summary = "warps the real defect into the target mask, and needs no model"
    model = ModelKind.NONE
    mask = MaskKind.OUTLINE
    algorithm = 1
    presets = {PAPER: PasteConfig()}

    def start(self, setup: Setup) -> Generator:
        return PasteGenerator(self.config, setup)
