"""An encoded prompt as a .safetensors file: `context` and, if it has one, `pooled_output`."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save

from ..data.files import numbered
from ..errors import InputError
from .model import Conditioning
from .prompt import Encoded

SUFFIX = ".safetensors"
_MAX_BYTES = 2**26


def write(conditioning: Conditioning, wanted: Path) -> Path:
    """A name that another prompt has gets a number."""
    prompt = Encoded.of(conditioning)
    found = {"context": prompt.context, "pooled_output": prompt.extras[0].get("pooled_output")}
    content = save({key: value.float().contiguous() for key, value in found.items() if value is not None})
    files = map(wanted.with_stem, numbered(wanted.stem))
    file = next(file for file in files if not (file.exists() or file.is_symlink()) or _content(file) == content)
    if not file.exists():
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return file


def read(file: Path) -> Conditioning:
    if not file.is_file():
        raise InputError(f"There is no {file}. Give the name that Save Prompt showed.")
    try:
        found = load(_content(file))
    except SafetensorError:
        found = {}
    if (context := found.get("context")) is None or context.dim() != 3 or len(context) != 1:
        raise InputError(f"{file} is not a prompt from Save Prompt, or is damaged. Save the prompt again.")
    return [[context, {"pooled_output": found.get("pooled_output")}]]


def _content(file: Path) -> bytes:
    """Nothing, for what is too large to be a prompt."""
    return file.read_bytes() if file.is_file() and file.stat().st_size <= _MAX_BYTES else b""
