"""The sample photos that ship with the pack."""

from pathlib import Path

FOLDER = Path(__file__).parents[1] / "samples"
DEFECT = FOLDER / "flawsmith_defect.png"
MASK = FOLDER / "flawsmith_defect_mask.png"
TARGET_MASK = FOLDER / "flawsmith_target_mask.png"
GOOD = FOLDER / "good"
