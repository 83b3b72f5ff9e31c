"""The pack's routes on a real server, with no browser."""

import shutil
from urllib.parse import urlencode

import plates
import pytest
from jobs import contents


@pytest.fixture(scope="module")
def made(shared_server):
    """A dataset made through the API, with only the inputs that 0.3.0's nodes had, and what its nodes said."""
    plates.with_two_types(shared_server.base / "input" / "line 2" / "plates")
    load = {"folder": "line 2\\plates", "good_folder": "", "defect": "defect", "types": "pit", "references": 1}
    generate = {"folder": "api/made", "format": "plain", "validation": 0.2, "object": "plate", "count": 1, "start": 0}
    generate |= {"seed": 0, "method": "paste", "preset": "auto", "steps": 0, "ago_steps": 500, "token_steps": 2000}
    generate |= {"focus": True, "check_labels": True, "defect_set": ["1", 0]}
    prompt = {
        "1": {"class_type": "FlawsmithLoadDefectSet", "inputs": load},
        "2": {"class_type": "FlawsmithGenerateDataset", "inputs": generate},
    }
    return shared_server.result(shared_server.queue(prompt), seconds=120)["outputs"]


def test_the_history_holds_what_the_editor_would_draw(shared_server, made):
    assert "pit (1)" in made["1"]["text"][0]
    assert "Made 1 sample" in made["2"]["text"][0]
    assert made["2"]["dataset"] == ["api/made"]
    assert shared_server.request("flawsmith/samples?folder=api/made")["totals"] == [["pit", 1]]
    assert "line 2/plates/good" in shared_server.request("flawsmith/folders")


@pytest.mark.parametrize("way", ["../beside", "{base}/beside", "link"])
def test_no_route_leaves_its_folder(shared_server, made, way):
    base = shared_server.base
    if not (base / "beside").exists():
        shutil.copytree(base / "output" / "api" / "made", base / "beside")
        for name in ("input", "output"):
            (base / name / "link").symlink_to(base / "beside")
    before = contents(base / "beside")
    asked = {"folder": way.format(base=base), "defect": "pit", "index": 0}
    requests = [(f"{route}?{urlencode(asked)}", None) for route in ("samples", "picture", "download", "download/check")]
    requests += [(route, asked) for route in ("discard", "read", "upload/finish")]
    for route, body in requests:
        with pytest.raises(AssertionError, match="lies outside"):
            shared_server.request(f"flawsmith/{route}", body)
    assert contents(base / "beside") == before


def test_a_download_follows_no_link_out_of_the_dataset(shared_server, made):
    output = shared_server.base / "output"
    (shutil.copytree(output / "api" / "made", output / "linked") / "log.txt").symlink_to(shared_server.base / "log.txt")
    with pytest.raises(AssertionError, match="lies outside"):
        shared_server.request("flawsmith/download?folder=linked")


@pytest.mark.parametrize(
    ("route", "body", "message"),
    [
        ("download?folder=api", None, "holds no dataset"),
        ("download?folder=", None, "names no folder"),
        ("picture?folder=api/made&defect=pit&index=5", None, "no sample 5"),
        ("samples?folder=api/made&page=x", None, "valid integer"),
        ("discard", {"folder": "api/made"}, "Field required"),
        ("read", {"folder": "line 2/plates", "layout": "tiff"}, "layout"),
        ("upload/finish", {"folder": "line 2/plates"}, "never begun"),
    ],
)
def test_a_wrong_request_is_told_why(shared_server, made, route, body, message):
    with pytest.raises(AssertionError, match=rf'^{{"error": .*{message}'):
        shared_server.request(f"flawsmith/{route}", body)
