"""The nodes: their schemas and tooltips, and calls into `core`, which does all the arithmetic.

A node's docstring is for users: `run.py manual` makes its help page and its part of docs/nodes.md from it.
"""

import logging

from comfy_api.latest import ComfyExtension, io

from ..core.comfy import directories
from ..core.data import samples
from . import routes
from .attention import DualAttentionEnhancement, TriBranchAttention
from .compare_methods import CompareMethods
from .cut_paste import CutAndPaste, SeededStart
from .ddim import BackgroundSampler, DDIMInvert
from .evaluate import CompareRecipes, EvaluateDataset
from .finishing import CheckLabels, ContactSheet, DefectStrength
from .focus import FocusOnDefect, MaskToBox, PasteBack
from .generate import GenerateDataset, RemakeSample
from .guidance import AttentionRefinement, GuidedSampler, PatternOptimization
from .loading import LoadMask, LoadModel, LoadPhotoAndMask
from .maps import AttentionToMask, CaptureAttention, ViewAttention
from .method_choice import SETTINGS_NODES
from .outline import OutlineBoxes
from .placing import AugmentPhotos, PlaceDefects
from .prompt import LoadPrompt, OptimizePrompt, SavePrompt
from .ranges import held_to_ranges
from .sandbox import SamplePhotos, SandboxLoader
from .saving import SaveDataset
from .sets import LoadDefectSet, MakeDefectSet
from .sweep import LabelledGrid, SweepSetting
from .synthesize import SynthesizeDefects
from .tokens import LearnDefectToken, LoadDefectToken
from .words import DefectPrompts

NODES: list[type[io.ComfyNode]] = [
    SynthesizeDefects,
    GenerateDataset,
    CompareRecipes,
    LoadModel,
    *SETTINGS_NODES.values(),
    LoadPhotoAndMask,
    LoadMask,
    LoadDefectSet,
    MakeDefectSet,
    PlaceDefects,
    AugmentPhotos,
    MaskToBox,
    OutlineBoxes,
    CutAndPaste,
    FocusOnDefect,
    DefectPrompts,
    DDIMInvert,
    SeededStart,
    OptimizePrompt,
    SavePrompt,
    LoadPrompt,
    TriBranchAttention,
    DualAttentionEnhancement,
    BackgroundSampler,
    LearnDefectToken,
    LoadDefectToken,
    AttentionRefinement,
    PatternOptimization,
    GuidedSampler,
    CaptureAttention,
    AttentionToMask,
    ViewAttention,
    PasteBack,
    CheckLabels,
    DefectStrength,
    ContactSheet,
    SaveDataset,
    RemakeSample,
    EvaluateDataset,
    CompareMethods,
    SweepSetting,
    LabelledGrid,
    SandboxLoader,
    SamplePhotos,
]


class Flawsmith(ComfyExtension):
    async def get_node_list(self) -> list[type[io.ComfyNode]]:
        """Load Image reads only the input folder, so the workflows' pictures go there. 0.3.75 calls no `on_load`."""
        routes.register()
        try:
            samples.copy_to(directories.input_folder())
        except OSError as error:
            logging.warning("Flawsmith's workflows will open without their sample pictures: %s", error)
        return [held_to_ranges(node) for node in NODES]
