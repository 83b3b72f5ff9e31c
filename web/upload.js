// Uploads files and folders into a new folder within ComfyUI's input folder. core/data/uploads.py is the other half.

import { ask } from "./parts.js";

const AT_ONCE = 4;
const MAX_FILES = 250_000;

/** The files that a file dialog gave, each with its path. */
export const chosenFiles = (files) => [...files].map((file) => ({ file, path: file.webkitRelativePath || file.name }));

/** The files of a drop, and those in its folders. The browser hands them over only while the event lasts. */
export async function droppedFiles({ items }) {
  const dropped = [...items].filter((item) => item.kind === "file");
  const found = await Promise.all(dropped.map((item) => {
    const entry = item.webkitGetAsEntry();
    return entry ? filesIn(entry) : chosenFiles([item.getAsFile()]);
  }));
  return found.flat();
}

async function filesIn(entry) {
  if (entry.isFile) {
    const file = await new Promise((resolve, reject) => entry.file(resolve, reject));
    return [{ file, path: entry.fullPath.slice(1) }];
  }
  const reader = entry.createReader();
  const found = [];
  // A reader gives a folder's entries some at a time, and then none.
  for (let entries; (entries = await new Promise((resolve, reject) => reader.readEntries(resolve, reject))).length;) {
    for (const inner of entries.filter(({ name }) => !isHidden(name))) found.push(await filesIn(inner));
  }
  return found.flat();
}

const isHidden = (path) => /(^|\/)\./.test(path);

/** Upload the files, and return their new folder's name. `report` is told how many have arrived, and of how many. */
export async function upload(found, report) {
  const files = found.filter(({ path }) => !isHidden(path));
  await requireWithinLimits(files);
  const { folder } = await ask("/flawsmith/upload/begin", {});
  const waiting = [...files];
  let done = 0;
  const sendInTurn = async () => {
    while (waiting.length) {
      await send(waiting.pop(), folder);
      report(++done, files.length);
    }
  };
  const stopAll = (error) => {
    waiting.length = 0;
    report = () => {};
    throw error;
  };
  await Promise.all(Array.from({ length: AT_ONCE }, sendInTurn)).catch(stopAll);
  return (await ask("/flawsmith/upload/finish", { folder })).folder;
}

async function requireWithinLimits(files) {
  if (files.length > MAX_FILES) {
    throw new Error(`That is ${files.length} files, and the limit is ${MAX_FILES}. Upload one product's photos.`);
  }
  const { max_upload_size: limit } = await ask("/features");
  const large = files.find(({ file }) => file.size > limit);
  if (large) {
    throw new Error(
      `${large.path} is larger than the ${Math.round(limit / 2 ** 20)} MB that ComfyUI takes in one file. ` +
        "Upload an archive's folder instead, or start ComfyUI with a higher --max-upload-size.",
    );
  }
}

async function send({ file, path }, folder) {
  const body = new FormData();
  body.append("image", file, file.name);
  body.append("subfolder", [folder, ...path.split("/").slice(0, -1)].join("/"));
  await ask("/upload/image", body).catch((error) => {
    throw new Error(`${path} could not be uploaded, so no folder was made. Try again. ${error.message}`);
  });
}
