import pytest
from checkout import published
from comfy_server import serving
from editor import PACK, opened


@pytest.fixture(scope="session")
def shared_server(tmp_path_factory):
    """The pack is the registry's archive, under another name."""
    base = tmp_path_factory.mktemp("editor")
    published(base / "custom_nodes" / PACK)
    with serving(base, installed=True) as server:
        yield server


@pytest.fixture(scope="module")
def editor(shared_server):
    with opened(shared_server) as editor:
        yield editor
