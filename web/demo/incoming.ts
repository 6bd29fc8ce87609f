/** Files that come by the Attach button, a drop or a paste. */

import { byId, chooseFiles } from "./dom";
import { isPicture } from "./pictures/read";

const GGUF = /^GGUF.\0\0\0/s;
const EXPORT = /^\s*\{\s*"version":\s*\d+,\s*"chats":/;

interface Uses {
  load(parts: File[]): void;
  import(file: File): unknown;
  attach(documents: File[]): void;
  show(pictures: File[]): void;
}

export function takeFiles(uses: Uses): void {
  chooseFiles(byId("attach"), byId("attach-file"), (...files) => attach(files, uses));
  byId("attach").disabled = false;

  addEventListener("paste", (event) => {
    const files = [...(event.clipboardData?.files ?? [])];
    // An office program copies a picture of a selection beside its text. A file manager's text is the file's name.
    const text = event.clipboardData?.getData("text/plain");
    const isText = text && files.every(({ type, name }) => type.startsWith("image/") && !text.includes(name));
    if (files.length === 0 || isText) return;
    event.preventDefault();
    share(files, uses);
  });
  addEventListener("dragover", (event) => event.dataTransfer?.types.includes("Files") && event.preventDefault());
  addEventListener("drop", (event) => {
    const files = [...(event.dataTransfer?.files ?? [])];
    if (files.length === 0) return;
    event.preventDefault();
    share(files, uses);
  });
}

async function share(files: File[], uses: Uses): Promise<void> {
  const kinds = await Promise.all(files.map(kindOf));
  const { model, chats = [], document } = Object.groupBy(files, (_, at) => kinds[at] ?? "document");
  byId<HTMLDialogElement>("picker").close(); // it would hide what comes of them
  if (model) uses.load(model);
  if (document) await attach(document, uses);
  for (const file of chats) await uses.import(file);
}

async function attach(files: File[], uses: Uses): Promise<void> {
  const arePictures = await Promise.all(files.map(isPicture));
  const { pictures, documents } = Object.groupBy(files, (_, at) => (arePictures[at] ? "pictures" : "documents"));
  if (pictures) uses.show(pictures);
  if (documents) uses.attach(documents);
}

async function kindOf(file: File): Promise<"model" | "chats" | "document"> {
  const start = await file
    .slice(0, 64)
    .text()
    .catch(() => ""); // attaching it will say why
  if (/\.gguf$/i.test(file.name) || GGUF.test(start)) return "model";
  return EXPORT.test(start) ? "chats" : "document";
}
