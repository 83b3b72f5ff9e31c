// What the scripts share: making elements, putting them on nodes, and asking the server.

import { api } from "../../scripts/api.js";

const MARGIN = 6;

/** Make an element. A child that is a string becomes a text node, so no text is ever read as HTML. */
export function element(tag, properties = {}, ...children) {
  const made = Object.assign(globalThis.document.createElement(tag), properties);
  made.append(...children);
  return made;
}

export const button = (text, title, onclick) => element("button", { type: "button", title, onclick }, text);

/** Give a list these choices, after a `first` one whose value is empty. It is left alone if it has them already. */
export function offer(list, first, choices) {
  const values = ["", ...choices];
  if (JSON.stringify(values) === JSON.stringify([...list.options].map(({ value }) => value))) return;
  const chosen = list.value;
  list.replaceChildren(
    ...values.map((value) => element("option", { value, selected: value === chosen }, value || first)),
  );
}

/** Call `callback` after whatever `owner[name]` did before. */
export function after(owner, name, callback) {
  const earlier = owner[name];
  owner[name] = function (...values) {
    const result = earlier?.apply(this, values);
    callback(...values);
    return result;
  };
}

/** Pass the server's messages of one kind to `callback`, while the node is in a graph. */
export function listen(node, kind, callback) {
  const listener = ({ detail }) => callback(detail);
  after(node, "onAdded", () => api.addEventListener(kind, listener));
  after(node, "onRemoved", () => api.removeEventListener(kind, listener));
}

/** Put an element under a node's widgets. It is neither saved nor queued. `heights` gives its least and most. */
export function addPart(node, name, part, heights) {
  part.classList.add("flawsmith");
  part.tabIndex = -1;
  part.dataset.captureWheel = true; // so that, once clicked, it scrolls under Nodes 2.0
  const widget = node.addDOMWidget(`flawsmith_${name}`, "flawsmith", part, {
    serialize: false,
    hideOnZoom: false,
    margin: MARGIN,
    getMinHeight: () => heights()[0] + 2 * MARGIN,
    getMaxHeight: () => heights()[1] + 2 * MARGIN,
  });
  widget.serialize = false;
  // A part lies over the canvas, which would otherwise pass these events to the node.
  part.ondragover = (event) => node.onDragOver?.(event) && event.preventDefault();
  part.ondrop = (event) => {
    if (!node.onDragDrop?.(event)) return;
    event.preventDefault();
    event.stopPropagation();
  };
  node.setDirtyCanvas(true, true);
}

/** Make a node tall enough for its parts, and at least this wide. A saved node gets its own width back afterwards. */
export function fit(node, width = 0) {
  node.setSize([Math.max(node.size[0], width), Math.max(node.size[1], node.computeSize()[1])]);
  node.setDirtyCanvas(true, true);
}

export const isLinked = (node, name) => node.inputs.some((input) => input.name === name && input.link !== null);

export const address = (route, query) => api.apiURL(`${route}?${new URLSearchParams(query)}`);

/** The address of a file in one of ComfyUI's folders. It is new each time, since a job may write the file again. */
export const fileAddress = (file) => address("/view", { ...file, time: Date.now() });

/** Return a route's JSON answer, or throw its error. A `body` makes the request a POST. */
export async function ask(route, body) {
  const post = { method: "POST", body: body instanceof FormData ? body : JSON.stringify(body) };
  const response = await api.fetchApi(route, body ? post : { cache: "no-store" });
  if (response.ok) return response.json();
  const { error } = await response.json().catch(() => ({}));
  throw new Error(error ?? `The server answered ${response.status} ${response.statusText}.`);
}
