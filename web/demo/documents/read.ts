/** Takes the text out of a file. An error's message says what is wrong with "it". */

import { messageOf } from "../../errors";
import { bytes } from "../status";
import type { Attachment } from "../store/database";
import { checkLength, MOST_BYTES } from "./limits";

export async function readFile(
  file: File,
  signal: AbortSignal,
  onPage: (done: number, total: number) => void,
): Promise<Pick<Attachment, "type" | "pages">> {
  if (file.size > MOST_BYTES) throw new Error(`it is ${bytes(file.size)}, over the limit of ${bytes(MOST_BYTES)}`);
  const data = new Uint8Array(await file.arrayBuffer().catch(unreadable));
  if (data.length > 0 && (/\.pdf$/i.test(file.name) || String.fromCharCode(...data.subarray(0, 5)) === "%PDF-")) {
    return { type: "pdf", pages: await (await pdfReader()).readPdf(data, signal, onPage) };
  }
  const text = decodeText(data).trimEnd();
  if (!text) throw new Error("it is empty");
  checkLength(text.length);
  return { type: "text", pages: [text] };
}

function decodeText(data: Uint8Array): string {
  try {
    const text = new TextDecoder("utf-8", { fatal: true }).decode(data);
    if (!text.includes("\0")) return text.replace(/\r\n?/g, "\n");
  } catch {
    // It gets the same message as a file with zeros in it.
  }
  throw new Error("it is neither a PDF nor UTF-8 text. If it is text, save it as UTF-8 and attach it again");
}

function pdfReader(): Promise<typeof import("../extras/pdf")> {
  return import(new URL("./pdf.js", import.meta.url).href).catch((error) => {
    throw new Error(`the page's PDF reader did not load (${messageOf(error)}). Reload the page while online`);
  });
}

function unreadable(): never {
  throw new Error("it cannot be read. It may be a folder, or have been moved");
}
