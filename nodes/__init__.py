"""Node schemas and tooltips; no arithmetic."""

from comfy_api.latest import ComfyExtension, io

from .attention import DualAttentionEnhancement, TriBranchAttention
from .ddim import BackgroundSampler, DDIMInvert
from .focus import FocusOnDefect, PasteBack
from .prompt import OptimizePrompt
from .sandbox import SamplePhotos, SandboxLoader
from .synthesize import SynthesizeDefects

NODES: list[type[io.ComfyNode]] = [
    SynthesizeDefects,
    FocusOnDefect,
    DDIMInvert,
    OptimizePrompt,
    TriBranchAttention,
    DualAttentionEnhancement,
    BackgroundSampler,
    PasteBack,
    SandboxLoader,
    SamplePhotos,
]


class Flawsmith(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
