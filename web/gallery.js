// The gallery on a node that writes a dataset: its totals, path and downloads, and every sample, a page at a time.
// It shows whatever the node's folder holds, so it also works during a job, after an error and after a restart.

import { app } from "../../scripts/app.js";
import { addPart, address, after, ask, button, element, fileAddress, fit, isLinked, listen, offer } from "./parts.js";
import { showError } from "./results.js";

const GENERATOR = "FlawsmithGenerateDataset";
const WRITERS = [GENERATOR, "FlawsmithSaveDataset"];
const COLUMNS = ["Reference", "Before", "After", "Outline", "Whole"];
const REFRESH_MILLISECONDS = 3000;
const WIDTH = 480;
const HEIGHTS = { empty: [20, 20], full: [300, Infinity] };

export function addGallery(node) {
  if (!WRITERS.includes(node.comfyClass)) return;
  const gallery = new Gallery(node);
  const widget = node.widgets.find(({ name }) => name === "folder");
  const follow = () => isLinked(node, "folder") || gallery.open(widget.value);
  addPart(node, "gallery", gallery.part, () => gallery.body.hidden ? HEIGHTS.empty : HEIGHTS.full);
  fit(node, WIDTH);
  after(widget, "callback", follow);
  after(node, "onAdded", () => setTimeout(follow)); // by when a saved node has its values
  after(node, "onExecuted", (output) => output?.dataset && gallery.open(output.dataset.at(-1)));
  listen(node, "execution_error", () => gallery.refresh());
  listen(node, "execution_interrupted", () => gallery.refresh());
  listen(node, "progress", (progress) => {
    if (progress.node === `${node.id}` && Date.now() - gallery.refreshed > REFRESH_MILLISECONDS) gallery.refresh();
  });
}

class Gallery {
  page = 0;
  refreshed = 0;
  rows = new Map();

  constructor(node) {
    this.node = node;
    this.totals = element("div", { className: "flawsmith-totals" });
    this.downloads = element("div", { className: "flawsmith-row" });
    this.types = element("select", { ariaLabel: "Defect type", onchange: () => this.turnTo(0) });
    this.number = element("input", { type: "number", min: 1, ariaLabel: "Page" });
    this.number.onchange = () => this.turnTo(Math.trunc(this.number.value) - 1);
    this.pages = element("span");
    this.previous = button("‹", "Previous page", () => this.turnTo(this.page - 1));
    this.next = button("›", "Next page", () => this.turnTo(this.page + 1));
    this.list = element("div", { className: "flawsmith-samples", onpointerleave: () => this.refresh() });
    this.body = element(
      "div",
      { className: "flawsmith-body", hidden: true },
      this.downloads,
      element("div", { className: "flawsmith-row" }, this.types, this.previous, this.number, this.pages, this.next),
      element("div", { className: "flawsmith-columns" }, ...COLUMNS.map((name) => element("span", {}, name))),
      this.list,
    );
    this.part = element("div", { className: "flawsmith-gallery" }, this.totals, this.body);
  }

  open(folder) {
    if (folder === this.folder) return this.refresh();
    this.folder = folder;
    this.types.value = "";
    return this.turnTo(0);
  }

  turnTo(page) {
    this.page = page;
    this.rows.clear();
    this.list.replaceChildren();
    return this.refresh();
  }

  async refresh() {
    if (this.folder === undefined) return;
    this.refreshed = Date.now();
    const query = new URLSearchParams({ folder: this.folder, page: this.page, defect: this.types.value });
    const asked = this.latest = ask(`/flawsmith/samples?${query}`).catch((error) => ({ error }));
    const found = await asked;
    if (asked !== this.latest) return;
    this.body.hidden = !found.totals?.length;
    if (found.error) this.totals.replaceChildren(found.error.message);
    else this.draw(found);
    fit(this.node);
  }

  draw({ folder, path, totals, page, pages, samples }) {
    const count = totals.reduce((sum, [, some]) => sum + some, 0);
    const byType = totals.map(([name, some]) => `${name} ${some}`).join(", ");
    const held = count ? `${count} ${count === 1 ? "sample" : "samples"} (${byType})` : "No samples yet";
    this.totals.replaceChildren(this.totals.title = `${held} in ${path}`);
    this.downloads.replaceChildren(
      this.link("Download the dataset", { folder }),
      this.link("Download without real defects", { folder, real: false }),
    );

    const chosen = this.types.value;
    offer(this.types, "All types", totals.map(([name]) => name));
    if (this.types.value !== chosen) this.refresh(); // that type's last sample has gone
    if (page !== this.page || !this.number.matches(":focus")) this.number.value = page + 1;
    this.page = page;
    this.pages.replaceChildren(`of ${pages}`);
    this.previous.disabled = page === 0;
    this.next.disabled = page === pages - 1;
    this.drawSamples(folder, samples);
  }

  /** A browser would not say why a download was refused, so the server is asked first. */
  link(text, query) {
    const href = address("/flawsmith/download", query);
    const onclick = (event) => {
      event.preventDefault();
      ask(`/flawsmith/download/check?${new URLSearchParams(query)}`).then(
        () => element("a", { href, download: "" }).click(),
        (error) => showError(this.node, error),
      );
    };
    return element("a", { href, onclick }, text);
  }

  /** No row moves under the pointer, where a click would discard the wrong sample. A discarded one keeps its place. */
  drawSamples(folder, samples) {
    const current = new Map(samples.map((sample) => [JSON.stringify(sample), sample]));
    for (const [key, row] of this.rows) {
      if (current.has(key) || row.inert || this.list.matches(":hover")) continue;
      row.remove();
      this.rows.delete(key);
    }
    for (const [key, sample] of current) {
      if (!this.rows.has(key)) this.rows.set(key, this.list.appendChild(this.row(folder, sample)));
    }
  }

  row(folder, { defect, index, split, image, version }) {
    const name = `${defect} ${index}`;
    const src = address("/flawsmith/picture", { folder, defect, index, version });
    const parts = `${folder}/${image}`.split("/");
    const href = fileAddress({ filename: parts.pop(), subfolder: parts.join("/"), type: "output" });
    const picture = element("img", { loading: "lazy", src, alt: name, draggable: false });
    const discard = button("Discard", `Discard ${name} for good`, async () => {
      row.inert = true;
      try {
        await ask("/flawsmith/discard", { folder, defect, index });
      } catch (error) {
        row.inert = false;
        return showError(this.node, error);
      }
      discard.replaceChildren("Discarded");
      await this.refresh();
      await this.replace();
    });
    const row = element(
      "div",
      { className: "flawsmith-sample" },
      element("div", { className: "flawsmith-row" }, element("span", {}, `${name} · ${split}`), discard),
      element("a", { href, target: "_blank", title: "Open the sample at full size" }, picture),
    );
    return row;
  }

  /** Queue the job again, which makes only what the dataset lacks. Nodes after it, such as Evaluate, are left out. */
  async replace() {
    const { comfyClass, graph, id } = this.node;
    if (comfyClass === GENERATOR) await app.queuePrompt(0, 1, graph.isRootGraph ? [`${id}`] : undefined);
  }
}
