/** Attachments in exported files. A vector is its little-endian floats, in base64. */

import type { Passage, Source, WholeAttachment } from "./database";

type Fields = Record<string, unknown>;

export function exportAttachment({ chat, passages, ...file }: WholeAttachment): object {
  const encoded = passages.map(({ chat, attachment, vector, ...span }) => ({
    ...span,
    vector: btoa(String.fromCharCode(...new Uint8Array(vector.slice().buffer))),
  }));
  return { ...file, passages: encoded };
}

export function readAttachment(chat: string, value: unknown): WholeAttachment | undefined {
  const { id, name, created, type, pages, passages: listed = [] }: Fields = Object(value);
  if (typeof id !== "string" || typeof name !== "string" || typeof created !== "number") return undefined;
  if ((type !== "pdf" && type !== "text") || !Array.isArray(listed)) return undefined;
  if (!Array.isArray(pages) || !pages.every((page) => typeof page === "string") || !pages.some(Boolean))
    return undefined;
  // One that is damaged is left out, and made again from the text.
  const passages = listed.flatMap((passage) => readPassage(chat, id, pages, passage) ?? []);
  return { chat, id, name, created, type, pages, passages };
}

export function readSource(value: unknown): Source {
  const { name, page, text }: Fields = Object(value);
  return {
    name: String(name),
    page: typeof page === "number" ? page : undefined,
    text: typeof text === "string" ? text : undefined,
  };
}

function readPassage(chat: string, attachment: string, pages: string[], value: unknown): Passage | undefined {
  const { encoder, page, start, end, vector: encoded }: Fields = Object(value);
  if (typeof page !== "number" || typeof start !== "number" || typeof end !== "number") return undefined;
  if (typeof encoder !== "string" || !(0 <= start && start < end && end <= (pages[page]?.length ?? 0)))
    return undefined;
  const vector = readVector(String(encoded));
  return vector && { chat, attachment, encoder, page, start, end, vector };
}

function readVector(base64: string): Float32Array | undefined {
  try {
    const vector = new Float32Array(Uint8Array.from(atob(base64), (byte) => byte.charCodeAt(0)).buffer);
    return Math.abs(Math.hypot(...vector) - 1) < 0.01 ? vector : undefined;
  } catch {
    return undefined;
  }
}
