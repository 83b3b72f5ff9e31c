// Registers the pack with the editor, and gives each node the parts that it needs.

import { app } from "../../scripts/app.js";
import { addFolderRows } from "./folders.js";
import { addGallery } from "./gallery.js";
import { after, element } from "./parts.js";
import { showResult } from "./results.js";

const isOurs = (node) => node.comfyClass?.startsWith("Flawsmith");

/** A seed may declare what happens to it after a run. ComfyUI 0.3.75's editor ignores that, and would randomize it. */
function keepSeedControl(node) {
  const declared = node.constructor.nodeData.input.required?.seed?.[1].control_after_generate;
  if (typeof declared !== "string") return;
  node.widgets.find(({ name }) => name === "seed").linkedWidgets[0].value = declared;
}

app.registerExtension({
  name: "Flawsmith",

  setup() {
    globalThis.document.head.append(
      element("link", { rel: "stylesheet", href: new URL("flawsmith.css", import.meta.url) }),
    );
  },

  nodeCreated(node) {
    if (!isOurs(node)) return;
    keepSeedControl(node);
    addFolderRows(node);
    addGallery(node);
    after(node, "onExecuted", (output) => output && showResult(node, output));
  },

  // The editor makes its nodes anew on a change of tab and on Undo, and then hands their last results back.
  onNodeOutputsUpdated(outputs) {
    for (const node of app.graph?.nodes.filter(isOurs) ?? []) {
      if (outputs[node.id]) node.onExecuted(outputs[node.id]);
    }
  },
});
