"""One declaration gives a setting its flag, its widget, its checks and its place in the manifest."""

import pytest

from flawsmith.core.cli import parser
from flawsmith.core.data.manifest import SampleRange
from flawsmith.core.data.writer import Export
from flawsmith.core.errors import InputError
from flawsmith.core.methods import METHODS
from flawsmith.core.methods.driftremover.config import DriftRemoverConfig
from flawsmith.core.methods.paste import Paste
from flawsmith.core.methods.paste.config import PasteConfig
from flawsmith.core.pipeline.job import JobSettings
from flawsmith.core.settings import setting
from flawsmith.nodes.method_choice import SETTINGS_NODES


def test_a_new_setting_needs_only_its_declaration(monkeypatch):
    class Wider(PasteConfig):
        edge_blur: float = setting(0.5, "Blurs the edge.", minimum=0.0, maximum=3.0, step=0.1)

    monkeypatch.setattr(Paste, "presets", {"paper": Wider()})
    assert parser().parse_args(["generate", "--out=x", "--edge-blur=2"]).edge_blur == 2
    widget = SETTINGS_NODES["paste"].define_schema().inputs[-1]
    assert (widget.id, widget.default, widget.max, widget.tooltip) == ("edge_blur", 0.5, 3, "Blurs the edge.")
    method = Paste.preset("paper").changed(edge_blur=2)
    assert Paste.from_record(method.config.record()).config.edge_blur == 2
    with pytest.raises(InputError, match=r"edge_blur must be a number from 0 to 3, but is 4\."):
        method.changed(edge_blur=4)


def test_a_nested_setting_changes_alone_and_keeps_its_manifest_key():
    record = DriftRemoverConfig().changed(aar_strength=3, level=0.5).record()
    assert (record["aar"]["strength"], record["aar"]["end"], record["apo"]["strength"]) == (3, 0.4, 1)
    assert record["level"] == 0.5
    with pytest.raises(InputError, match="apo: The range's start lies after its end"):
        DriftRemoverConfig().changed(apo_end=0.2)


@pytest.mark.parametrize("method", METHODS.values(), ids=METHODS)
def test_no_setting_of_a_method_hides_a_shared_one(method):
    for shared in (JobSettings(), Export(), SampleRange()):
        assert not method.defaults().options().keys() & shared.options().keys()
        assert not method.defaults().record().keys() & shared.record().keys()
