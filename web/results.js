// Draws what a node says: its text, and links to the files that it wrote. nodes/results.py sends both.

import { addPart, element, fileAddress, fit } from "./parts.js";

const LEAST_HEIGHT = 20;
const TALLEST_UNASKED = 150; // longer text scrolls, until the user makes the node taller
const parts = new WeakMap();

export function showResult(node, { text = [], files = [] }) {
  const link = (file) =>
    element("a", { href: fileAddress(file), download: file.filename }, `Download ${file.filename}`);
  if (text.length || files.length) show(node, "", ...files.map(link), text.join("\n"));
}

export const showText = (node, text) => show(node, "", text);

export const showError = (node, error) => show(node, "flawsmith-error", error.message);

export const hasText = (node) => parts.has(node);

function show(node, className, ...children) {
  if (!parts.has(node)) {
    const part = element("div", { className: "flawsmith-text", role: "status" });
    const needed = () => Math.max(part.firstChild?.offsetHeight ?? 0, LEAST_HEIGHT);
    parts.set(node, part);
    addPart(node, "text", part, () => [Math.min(needed(), TALLEST_UNASKED), needed()]);
  }
  const content = element("div", { className }, ...children);
  new globalThis.ResizeObserver(() => fit(node)).observe(content);
  parts.get(node).replaceChildren(content);
}
