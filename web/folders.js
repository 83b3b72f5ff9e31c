// Gives each widget that names an input folder a row with a list of the folders and upload buttons, and takes drops.
// The widget itself stays free text, so that saved values and links work.

import { addPart, after, ask, button, element, fit, isLinked, listen, offer } from "./parts.js";
import { hasText, showError, showText } from "./results.js";
import { chosenFiles, droppedFiles, upload } from "./upload.js";

const LOADER = "FlawsmithLoadDefectSet";
const ROW_HEIGHT = 24;
const WIDTH = 340;

export function addFolderRows(node) {
  const isLoader = node.comfyClass === LOADER;
  const names = ["good_folder", "real_folder", ...(isLoader ? ["folder"] : [])];
  const widgets = node.widgets?.filter((widget) => names.includes(widget.name)) ?? [];
  if (!widgets.length) return;
  const rows = widgets.map((widget) => row(node, widget));
  const part = element("div", { className: "flawsmith-folders" }, ...rows);
  addPart(node, "folders", part, () => [ROW_HEIGHT * rows.length, ROW_HEIGHT * rows.length]);
  fit(node, WIDTH);

  node.onDragOver = (event) => event.dataTransfer.types.includes("Files");
  node.onDragDrop = (event) => {
    const { files } = event.dataTransfer;
    if (files.length === 1 && files[0].name.endsWith(".json")) return false; // a workflow, which the editor opens
    const widget = widgets[rows.findIndex((one) => one.contains(event.target))] ?? widgets[0];
    uploadTo(node, widget, droppedFiles(event.dataTransfer));
    return true;
  };
  if (isLoader) showWhatIsRead(node);
}

function row(node, widget) {
  const list = element("select", { title: `Pick ${widget.name} from the input folder` });
  const fill = (folders) => offer(list, `${widget.name}…`, folders);
  fill([]);
  list.onpointerenter = list.onfocus = () => ask("/flawsmith/folders").then(fill, (error) => showError(node, error));
  list.onchange = () => {
    if (isFree(node, widget)) choose(node, widget, list.value);
    list.value = "";
  };
  const dialog = (properties) => () => {
    const input = element("input", { type: "file", ...properties });
    input.onchange = () => uploadTo(node, widget, chosenFiles(input.files));
    input.click();
  };
  return element(
    "div",
    { className: "flawsmith-row" },
    list,
    button("↑ Folder", `Upload a folder as ${widget.name}`, dialog({ webkitdirectory: true })),
    button("↑ Zip or files", `Upload a zip archive or files as ${widget.name}`, dialog({ multiple: true })),
  );
}

/** Whether a widget's own value counts. If not, the node says so. */
function isFree(node, { name }) {
  if (isLinked(node, name)) showError(node, new Error(`${name} comes from another node. Disconnect it first.`));
  return !isLinked(node, name);
}

function choose(node, widget, folder) {
  widget.value = folder;
  widget.callback?.(folder);
  node.setDirtyCanvas(true, true);
}

async function uploadTo(node, widget, files) {
  if (!isFree(node, widget)) return;
  try {
    showText(node, "Uploading…");
    const folder = await upload(await files, (done, total) => showText(node, `Uploaded ${done} of ${total} files…`));
    showText(node, `Uploaded to ${folder}.`);
    choose(node, widget, folder);
  } catch (error) {
    showError(node, error);
  }
}

/** Load Defect Set says what it reads as soon as a widget changes, with no job queued. */
function showWhatIsRead(node) {
  const widgets = node.widgets.filter((widget) => widget.serialize !== false);
  let latest;
  const read = async () => {
    if (widgets.some(({ name }) => isLinked(node, name))) return; // only a job knows those values
    showText(node, "Reading…");
    const asked = latest = ask("/flawsmith/read", Object.fromEntries(widgets.map(({ name, value }) => [name, value])));
    await asked.then(
      ({ text }) => asked === latest && showText(node, text),
      (error) => asked === latest && showError(node, error),
    );
  };
  let timer;
  const readSoon = () => {
    clearTimeout(timer);
    timer = setTimeout(read, 300);
  };
  widgets.forEach((widget) => after(widget, "callback", readSoon));
  // ComfyUI 0.3.75 does not send a cached node's text again.
  listen(node, "execution_cached", ({ nodes }) => nodes.includes(`${node.id}`) && !hasText(node) && readSoon());
}
