/** The text of each page of a PDF, by pdf.js. Its legacy build has what today's browsers still lack. */

import { getDocument, type PDFDocumentProxy, PDFWorker, VerbosityLevel } from "pdfjs-dist/legacy/build/pdf.mjs";
import { messageOf } from "../../errors";
import { checkLength, MOST_PAGES } from "../documents/limits";

type OnPage = (done: number, total: number) => void;

export async function readPdf(data: Uint8Array, signal: AbortSignal, onPage: OnPage): Promise<string[]> {
  signal.throwIfAborted();
  // A worker of our own can be ended in the middle of a page, and never falls back to the page's thread.
  const port = new Worker(new URL("./pdf-worker.js", import.meta.url), { type: "module" });
  const { promise: interrupted, reject } = Promise.withResolvers<never>();
  const lacks = (part: string) =>
    reject(new Error(`the PDF reader's ${part} did not load. Reload the page while online`));
  signal.addEventListener("abort", () => reject(signal.reason));
  port.onerror = () => lacks("worker");

  /** CJK fonts name a character map. Without it pdf.js would skip their text and say nothing. */
  class BinaryDataFactory {
    async fetch({ kind, filename }: { kind: string; filename: string }): Promise<Uint8Array> {
      if (kind !== "cMapUrl") throw new Error("only drawing needs this");
      const maps = await import(new URL("./pdf-cmaps.js", import.meta.url).href).catch(() => lacks("character maps"));
      return maps[filename].slice();
    }
  }

  const verbosity = VerbosityLevel.ERRORS;
  const { promise } = getDocument({
    data,
    worker: PDFWorker.create({ port, verbosity }),
    BinaryDataFactory,
    verbosity,
  });
  try {
    return await Promise.race([promise.then((pdf) => pagesOf(pdf, onPage), unopened), interrupted]);
  } finally {
    port.terminate();
  }
}

async function pagesOf(pdf: PDFDocumentProxy, onPage: OnPage): Promise<string[]> {
  const { numPages } = pdf;
  if (numPages > MOST_PAGES) {
    throw new Error(
      `it has ${numPages.toLocaleString("en")} pages, over the limit of ${MOST_PAGES.toLocaleString("en")}`,
    );
  }
  const pages: string[] = [];
  let characters = 0;
  for (let number = 1; number <= numPages; number++) {
    onPage(number - 1, numPages);
    const text = await textOf(pdf, number).catch((error) => {
      throw new Error(`it is damaged at page ${number} (${messageOf(error)})`);
    });
    characters += text.length;
    checkLength(characters);
    pages.push(text);
  }
  if (characters > 0) return pages;
  if (!(await drawsAnything(pdf))) throw new Error("it is damaged, or its pages are blank");
  throw new Error("its pages have no text, as when they are scanned. Run it through OCR, and attach the result");
}

/** pdf.js takes a page whose contents are corrupt for an empty one. */
async function drawsAnything(pdf: PDFDocumentProxy): Promise<boolean> {
  for (let number = 1; number <= pdf.numPages; number++) {
    const { fnArray } = await (await pdf.getPage(number)).getOperatorList();
    if (fnArray.length > 0) return true;
  }
  return false;
}

async function textOf(pdf: PDFDocumentProxy, number: number): Promise<string> {
  const { items } = await (await pdf.getPage(number)).getTextContent();
  const runs = items.map((item) => ("str" in item ? item.str + (item.hasEOL ? "\n" : "") : ""));
  return runs.join("").trim();
}

function unopened(error: Error): never {
  if (error.name === "PasswordException") throw new Error("it is locked with a password. Attach a copy that has none");
  throw new Error(`it is damaged, or is not a PDF (${error.message.replace(/\.$/, "")})`);
}
