"""The Python API. The command line is a thin layer over it, and docs/python.md has examples."""

from ..errors import InputError
from .doctor import doctor
from .evaluating import compare, evaluate
from .generating import generate, preview
from .reviewing import discard, remake, share

__all__ = ["InputError", "compare", "discard", "doctor", "evaluate", "generate", "preview", "remake", "share"]
