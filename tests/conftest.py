import pytest
import torch
from hypothesis import settings

settings.register_profile("quick", derandomize=True, max_examples=40, deadline=None, database=None)
settings.load_profile("quick")


@pytest.fixture(autouse=True)
def inference_mode():
    """The host's executor runs every node this way, loaders included."""
    with torch.inference_mode():
        yield


@pytest.fixture(autouse=True)
def cache(tmp_path_factory, monkeypatch):
    """An empty cache of prompts and tokens for each test."""
    folder = tmp_path_factory.mktemp("cache")
    monkeypatch.setenv("FLAWSMITH_CACHE", str(folder))
    return folder


@pytest.fixture
def host_folders(tmp_path, monkeypatch):
    """Empty input, output and temporary folders for the host."""
    import folder_paths

    for name in ("input", "output", "temp"):
        (tmp_path / name).mkdir()
        monkeypatch.setattr(folder_paths, f"{name}_directory", str(tmp_path / name))
    return tmp_path / "input", tmp_path / "output"


@pytest.fixture(scope="session")
def sandbox():
    from flawsmith.core.comfy import sandbox

    with torch.inference_mode():
        return sandbox.load()


@pytest.fixture(scope="session")
def inpainting():
    from flawsmith.core.comfy import sandbox

    with torch.inference_mode():
        return sandbox.load(inpainting=True)


@pytest.fixture
def embeddings(tmp_path, monkeypatch, sandbox, inpainting):
    """An empty embeddings folder, for the host and for the text encoders that are already loaded."""
    import folder_paths

    folders = [str(tmp_path / "embeddings")]
    monkeypatch.setitem(folder_paths.folder_names_and_paths, "embeddings", (folders, {".safetensors"}))
    for checkpoint in (sandbox, inpainting):
        monkeypatch.setattr(checkpoint.clip.tokenizer.clip_l, "embedding_directory", folders)
    return tmp_path / "embeddings"


@pytest.fixture(scope="session")
def narrow():
    from models import narrow_model

    with torch.inference_mode():
        return narrow_model()
