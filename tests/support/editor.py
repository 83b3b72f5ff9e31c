"""ComfyUI's real front end, in Chromium."""

import os
import shutil
from contextlib import contextmanager

import pytest
from playwright.sync_api import expect, sync_playwright

PACK = "ComfyUI-Flaw.smith-main"
NAMES = ("chromium", "chromium-browser", "google-chrome")
QUIET = ["--disable-gpu", "--disable-background-networking", "--disable-component-update", "--no-proxy-server"]

ON_THE_SANDBOX = """() => {
    for (const node of app.graph.findNodesByType("CheckpointLoaderSimple")) {
        const loader = app.graph.add(LiteGraph.createNode("FlawsmithSandboxLoader"));
        loader.pos = [...node.pos];
        node.outputs.forEach((output, slot) => [...output.links ?? []].map(id => app.graph.links[id]).forEach(
            link => loader.connect(slot, app.graph.getNodeById(link.target_id), link.target_slot)));
        app.graph.remove(node);
    }
}"""
SET_WIDGETS = """values => app.graph.nodes.flatMap(node => node.widgets ?? []).filter(widget => widget.name in values)
    .forEach(widget => widget.value = values[widget.name])"""

ADD = """async ([kind, pos, values]) => {
    const node = LiteGraph.createNode(kind);
    for (const [name, value] of Object.entries(values)) node.widgets.find(widget => widget.name === name).value = value;
    node.pos = pos;
    app.graph.add(node);
    for (const frame of [1, 2]) await new Promise(requestAnimationFrame);  // the pointer finds only what is drawn
    return node.id;
}"""
CONNECT = """([source, output, target, name]) => {
    const [from, to] = [source, target].map(id => app.graph.getNodeById(id));
    from.connect(from.findOutputSlot(output), to, to.findInputSlot(name));
}"""
SHOW_FOOT = """id => {
    const {pos, size} = app.graph.getNodeById(id);
    app.canvas.ds.offset = [480 - pos[0], 700 - pos[1] - size[1]];
    app.canvas.setDirty(true, true);
}"""
TITLE_ON_SCREEN = """id => {
    const [x, y] = app.graph.getNodeById(id).pos;
    return app.canvasPosToClientPos([x + 100, y - 15]);
}"""

DROP = """bytes => {
    const dataTransfer = new DataTransfer();
    dataTransfer.items.add(new File([new Uint8Array(bytes)], "saved.png", {type: "image/png"}));
    app.canvas.canvas.dispatchEvent(new DragEvent("drop", {dataTransfer, bubbles: true, cancelable: true}));
}"""


@contextmanager
def opened(server):
    program = os.environ.get("CHROMIUM") or next(filter(None, map(shutil.which, NAMES)), None)
    if not program:
        pytest.skip("needs Chromium on PATH, or its path in CHROMIUM")
    server.request("settings", {"Comfy.TutorialCompleted": True, "Comfy.Workflow.Persist": False})
    with sync_playwright() as playwright:
        browser = playwright.chromium.launch(executable_path=program, args=QUIET)
        page, address = browser.new_page(viewport={"width": 1600, "height": 900}), f"http://127.0.0.1:{server.port}"
        page.route(lambda url: not url.startswith(address), lambda route: route.abort())
        page.set_default_timeout(45_000)
        page.goto(address)
        page.wait_for_function("!!window.app?.graph && !!window.LiteGraph?.registered_node_types.FlawsmithPasteBack")
        yield Editor(page, server)
        browser.close()


class Editor:
    def __init__(self, page, server):
        self.page, self.server = page, server

    def load(self, workflow):
        self.page.evaluate("workflow => app.loadGraphData(workflow).then(() => {})", workflow)
        self.close_dialogs()

    def close_dialogs(self):
        dialogs = self.page.get_by_role("dialog")
        self.page.wait_for_timeout(300)
        for _ in range(dialogs.count()):
            self.page.mouse.click(5, 895)  # beside it
        expect(dialogs).to_have_count(0)

    def templates(self, pack):
        """Open the template browser on one pack's page."""
        self.close_dialogs()
        self.page.get_by_role("button", name="Templates").first.click()
        dialog = self.page.get_by_role("dialog")
        dialog.get_by_text(pack).first.click()
        return dialog

    def drop(self, file):
        self.page.evaluate(DROP, [*file.read_bytes()])

    def add(self, kind, at, /, **values):
        """Add one of the pack's nodes with these widget values, and return its id."""
        return self.page.evaluate(ADD, [f"Flawsmith{kind}", at, values])

    def connect(self, source, output, target, name):
        self.page.evaluate(CONNECT, [source, output, target, name])

    def clear(self):
        """Open an empty graph at full size."""
        empty = {"nodes": [], "links": [], "last_node_id": 0, "last_link_id": 0, "version": 0.4}
        self.load(empty | {"extra": {"ds": {"scale": 1, "offset": [0, 0]}}})

    def value(self, node, name):
        return self.prompt()[str(node)]["inputs"][name]

    def drop_on(self, node, *paths):
        """Drag files and folders from the desktop to a node's title, as the browser itself reports that."""
        x, y = self.page.evaluate(TITLE_ON_SCREEN, node)
        session = self.page.context.new_cdp_session(self.page)
        data = {"items": [], "files": [str(path) for path in paths], "dragOperationsMask": 1}
        for kind in ("dragEnter", "dragOver", "drop"):
            session.send("Input.dispatchDragEvent", {"type": kind, "x": x, "y": y, "data": data})
        session.detach()

    def choose_files(self, title, paths):
        """Press the button that has this tooltip, and answer its file dialog."""
        with self.page.expect_file_chooser() as dialog:
            self.page.get_by_title(title).click()
        dialog.value.set_files(paths)

    def download(self, link):
        """Click a link, and return the file that the browser saved."""
        with self.page.expect_download() as started:
            self.page.get_by_role("link", name=link).click()
        return started.value.path()

    def said(self, text):
        """The text drawn on a node that includes `text`, once there is one."""
        found = self.page.locator(".flawsmith-text", has_text=text)
        found.wait_for()
        return found.inner_text()

    def open_help(self, node):
        """Select a node, press its help button, and return the page.

        The editor looks for help pages under the pack's name only as far as its first dot, so that is put right here.
        """
        short = f"/extensions/{PACK.partition('.')[0]}/"
        self.page.route(
            f"**{short}**", lambda route: route.continue_(url=route.request.url.replace(short, f"/extensions/{PACK}/"))
        )
        self.page.mouse.click(*self.page.evaluate(TITLE_ON_SCREEN, node))
        self.page.get_by_test_id("info-button").click()
        return self.page.locator(".markdown-content")

    def use_the_sandbox(self):
        """The tests have no SD 1.5 weights. Workflows from 0.3.0 have the stock loader, which must be rewired."""
        self.page.evaluate(ON_THE_SANDBOX)
        self.set_widgets(checkpoint="sandbox")

    def set_widgets(self, **values):
        self.page.evaluate(SET_WIDGETS, values)

    def prompt(self):
        return self.page.evaluate("app.graphToPrompt().then(made => made.output)")

    def run(self):
        """Press Run, and return the job's id."""
        with self.page.expect_response(lambda found: found.url.endswith("/prompt") and found.request.post_data) as sent:
            self.page.get_by_test_id("queue-button").get_by_text("Run").click()
        answer = sent.value.json()
        assert not answer.get("error")
        assert not answer["node_errors"]
        return answer["prompt_id"]

    def wait_for_picture(self, node):
        """A node fetches its picture only while it is in view."""
        self.page.evaluate("id => app.canvas.centerOnNode(app.graph.getNodeById(id))", node)
        self.page.wait_for_function("id => app.graph.getNodeById(id).imgs?.[0]?.naturalWidth > 0", arg=node)

    def show_foot_of(self, node):
        """Pan until the bottom of a tall node is in view."""
        self.page.evaluate(SHOW_FOOT, node)
