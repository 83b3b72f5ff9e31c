"""Writes and reads an encoded prompt as a .safetensors file that holds `context` and, if any, `pooled_output`."""

from pathlib import Path

from safetensors import SafetensorError
from safetensors.torch import load, save

from ..data.files import numbered
from ..errors import InputError
from . import saved
from .model import Conditioning
from .prompt import Encoded

_MAX_BYTES = 2**26


def write(conditioning: Conditioning, wanted: Path) -> Path:
    """Save a prompt as `wanted`, and return the path that was used.

    If a different file already has that name, a number is added to it. An identical file is reused, and becomes the
    newest.
    """
    prompt = Encoded.of(conditioning)
    tensors = {"context": prompt.context, "pooled_output": prompt.extras[0].get("pooled_output")}
    content = save({key: value.float().contiguous() for key, value in tensors.items() if value is not None})
    for stem in numbered(wanted.stem):
        file = wanted.with_stem(stem)
        taken = file.exists() or file.is_symlink()
        if not taken or _content(file) == content:
            break
    if file.exists():
        file.touch()
    else:
        file.parent.mkdir(parents=True, exist_ok=True)
        file.write_bytes(content)
    return file


def listed(folder: Path) -> list[str]:
    """List the prompts that are saved below a folder, newest first."""
    return saved.newest_first([folder], ["context"])


def read(file: Path) -> Conditioning:
    """Load a prompt that `write` saved, as a ComfyUI CONDITIONING."""
    if not file.is_file():
        raise InputError(f"There is no {file}. Pick a prompt from the list, which the R key refreshes.")
    try:
        tensors = load(_content(file))
    except SafetensorError:
        tensors = {}
    context = tensors.get("context")
    if context is None or context.dim() != 3 or len(context) != 1:
        raise InputError(f"{file} is not a prompt from Save Prompt, or is damaged. Save the prompt again.")
    return [[context, {"pooled_output": tensors.get("pooled_output")}]]


def _content(file: Path) -> bytes:
    """Return the file's bytes, or no bytes if it is not a regular file or is too large to be a prompt."""
    return file.read_bytes() if file.is_file() and file.stat().st_size <= _MAX_BYTES else b""
