"""Node schemas and tooltips; no arithmetic."""

from comfy_api.latest import ComfyExtension, io

from .attention import DualAttentionEnhancement, TriBranchAttention
from .ddim import BackgroundSampler, DDIMInvert
from .focus import FocusOnDefect, MaskToBox, PasteBack
from .guidance import AttentionRefinement, GuidedSampler, PatternOptimization
from .maps import AttentionToMask, CaptureAttention, ViewAttention
from .prompt import OptimizePrompt
from .sandbox import SamplePhotos, SandboxLoader
from .synthesize import SynthesizeDefects
from .tokens import LearnDefectToken

NODES: list[type[io.ComfyNode]] = [
    SynthesizeDefects,
    MaskToBox,
    FocusOnDefect,
    DDIMInvert,
    OptimizePrompt,
    TriBranchAttention,
    DualAttentionEnhancement,
    BackgroundSampler,
    LearnDefectToken,
    AttentionRefinement,
    PatternOptimization,
    GuidedSampler,
    CaptureAttention,
    AttentionToMask,
    ViewAttention,
    PasteBack,
    SandboxLoader,
    SamplePhotos,
]


class Flawsmith(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
