"""A real ComfyUI server on loopback, laid out as `run.py ui` lays it out, and a client for saved workflows."""

import importlib.util
import json
import os
import shutil
import socket
import subprocess
import sys
import time
import urllib.error
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import numpy as np
from PIL import Image

ROOT = Path(__file__).parents[2]
WIDGET_TYPES = ("INT", "FLOAT", "STRING", "BOOLEAN", "COMBO")
WORKFLOWS = sorted(file.name for file in (ROOT / "workflows").glob("*.json"))
RELEASE_0_3_0 = ROOT / "tests" / "fixtures" / "release_0_3_0"


def workflow(name, root=ROOT):
    return json.loads((root / "workflows" / name).read_text(encoding="utf-8"))


def import_file(file):
    spec = importlib.util.spec_from_file_location(Path(file).stem, file)
    spec.loader.exec_module(module := importlib.util.module_from_spec(spec))
    return module


run = import_file(ROOT / "run.py")


@contextmanager
def serving(base, *, installed=False):
    """If the pack is `installed` in `base`/custom_nodes already, that is the only one."""
    with socket.socket() as probe:
        probe.bind(("127.0.0.1", 0))
        port = probe.getsockname()[1]
    command = [sys.executable, *run.lay_out_server(Path(os.environ["COMFYUI_PATH"]), base), "--cpu", f"--port={port}"]
    if installed:
        shutil.rmtree(base / "custom_nodes" / "flawsmith")
    place = {"cwd": base, "env": os.environ | {"FLAWSMITH_CACHE": str(base / "cache")}}
    with (base / "log.txt").open("wb") as log, subprocess.Popen(command, stdout=log, stderr=log, **place) as process:
        try:
            server = Server(base, port, process)
            server.wait_for(lambda: server.request("system_stats"), seconds=180)
            yield server
        finally:
            process.kill()


class Server:
    def __init__(self, base, port, process):
        self.base, self.port, self.process = base, port, process

    def request(self, path, body=None):
        data = None if body is None else json.dumps(body).encode()
        direct = urllib.request.build_opener(urllib.request.ProxyHandler({}))
        try:
            with direct.open(f"http://127.0.0.1:{self.port}/{path}", data, timeout=60) as response:
                return json.loads(response.read() or "null")
        except urllib.error.HTTPError as error:
            raise AssertionError(error.read().decode()) from error

    def wait_for(self, condition, seconds):
        deadline = time.monotonic() + seconds
        while time.monotonic() < deadline and self.process.poll() is None:
            with suppress(OSError):
                if result := condition():
                    return result
            time.sleep(0.2)
        raise AssertionError((self.base / "log.txt").read_text(errors="replace")[-4000:])

    def queue(self, prompt):
        answer = self.request("prompt", {"prompt": prompt})
        assert not answer["node_errors"]
        return answer["prompt_id"]

    def result(self, job, seconds):
        return self.wait_for(lambda: self.request(f"history/{job}").get(job), seconds)

    def saved_by(self, job):
        """The images and the labels that a job saves."""
        result = self.result(job, seconds=240)
        assert result["status"]["status_str"] == "success", result["status"]["messages"][-1]
        files = [
            file
            for output in result["outputs"].values()
            for file in output.get("images", ())
            if file["type"] == "output"
        ]
        paths = [self.base / "output" / file["subfolder"] / file["filename"] for file in files]
        return [
            [np.asarray(Image.open(p), int) for p in paths if p.name.startswith(kind)] for kind in ("image", "label")
        ]

    def prompt_from(self, name):
        """What the editor would queue for a shipped workflow. Fails where it has drifted from the node schemas."""
        saved, schemas = workflow(name), self.request("object_info")
        sources = {link[0]: [str(link[1]), link[2]] for link in saved["links"]}
        prompt = {}
        for node in saved["nodes"]:
            if node["type"] == "Note":
                continue
            declared = schemas[node["type"]]["input"]
            values, inputs = list(node.get("widgets_values", [])), {}
            for key, (kind, *options) in (declared["required"] | declared.get("optional", {})).items():
                if (isinstance(kind, list) or kind in WIDGET_TYPES) and not (options and options[0].get("forceInput")):
                    inputs[key] = values.pop(0)
                    if options and options[0].get("control_after_generate"):
                        values.pop(0)
            assert values == (["image"] if "image" in inputs else []), node["type"]  # the upload button
            if node["type"].startswith("Flawsmith"):
                assert [slot["name"] for slot in node["inputs"] if "widget" in slot] == list(inputs)
                assert {slot["name"] for slot in node["inputs"]} == {
                    *declared["required"],
                    *declared.get("optional", ()),
                }
                assert [slot["name"] for slot in node["outputs"]] == schemas[node["type"]]["output_name"]
            inputs |= {slot["name"]: sources[slot["link"]] for slot in node["inputs"] if slot["link"] is not None}
            prompt[str(node["id"])] = {"class_type": node["type"], "inputs": inputs}
        return prompt


def is_typed(value):
    return value is not None and not isinstance(value, list)


def set_inputs(prompt, **values):
    """Change these widgets wherever they occur and are not linked."""
    for node in prompt.values():
        node["inputs"].update({key: value for key, value in values.items() if is_typed(node["inputs"].get(key))})
    return prompt
