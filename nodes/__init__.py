"""Node schemas and tooltips; no arithmetic."""

from comfy_api.latest import ComfyExtension, io

from .attention import DualAttentionEnhancement, TriBranchAttention
from .ddim import BackgroundSampler, DDIMInvert
from .evaluate import EvaluateDataset
from .finishing import CheckLabels, ContactSheet, SaveDataset
from .focus import FocusOnDefect, MaskToBox, PasteBack
from .generate import GenerateDataset, RemakeSample
from .guidance import AttentionRefinement, GuidedSampler, PatternOptimization
from .maps import AttentionToMask, CaptureAttention, ViewAttention
from .placing import AugmentPhotos, PlaceDefects
from .prompt import OptimizePrompt
from .sandbox import SamplePhotos, SandboxLoader
from .sets import LoadDefectSet, MakeDefectSet
from .synthesize import SynthesizeDefects
from .tokens import LearnDefectToken

NODES: list[type[io.ComfyNode]] = [
    SynthesizeDefects,
    GenerateDataset,
    LoadDefectSet,
    MakeDefectSet,
    PlaceDefects,
    AugmentPhotos,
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
    CheckLabels,
    ContactSheet,
    SaveDataset,
    RemakeSample,
    EvaluateDataset,
    SandboxLoader,
    SamplePhotos,
]


class Flawsmith(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        return NODES
