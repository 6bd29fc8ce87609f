/** Gives an attachment's passages their vectors. Each batch is stored, so work that is cut short is taken up again. */

import type { Model } from "../../client/index";
import type { Job } from "../activity";
import { readPassages, writePassages } from "../store/attachments";
import type { Attachment, Passage, Span } from "../store/database";
import { chunk, halve, textAt } from "./chunk";
import type { Encoder } from "./encoder";

const BATCH = 16;

export async function passagesOf(file: Attachment, { model, key }: Encoder, job: Job): Promise<Passage[]> {
  const passages = await readPassages(file, key);
  const ends = new Set(passages.map(endOf));
  const spans = chunk(file.pages);
  const wanted = spans.filter((span) => !ends.has(endOf(span)));
  for (let at = 0; at < wanted.length; at += BATCH) {
    const [done, total] = [spans.length - wanted.length + at, spans.length];
    const count = `${done.toLocaleString("en")} of ${total.toLocaleString("en")}`;
    job.show({ text: `Embedding ${file.name}: ${count} passages`, done, total });
    const embedded = await embed(model, file.pages, wanted.slice(at, at + BATCH), job.signal);
    const batch = embedded.map((span) => ({ chat: file.chat, attachment: file.id, encoder: key, ...span }));
    await writePassages(batch).catch(() => {}); // with storage full they still serve this question
    passages.push(...batch);
  }
  return passages;
}

/** A passage with too many tokens, such as a table of figures, is split: cutting it would hide its end. */
async function embed(
  model: Model,
  pages: string[],
  spans: Span[],
  signal: AbortSignal,
): Promise<(Span & { vector: Float32Array })[]> {
  try {
    const texts = spans.map((span) => textAt(pages, span));
    const vectors = await model.embed(texts, { kind: "document", signal });
    // A view would be stored with all of its buffer.
    return spans.map((span, at) => ({ ...span, vector: Float32Array.from(vectors[at] ?? []) }));
  } catch (error) {
    const parts = spans.length > 1 ? spans : spans.flatMap((span) => halve(pages, span));
    if ((error as Error).name !== "ContextError" || parts.length < 2) throw error;
    const embedded = [];
    for (const part of parts) embedded.push(...(await embed(model, pages, [part], signal)));
    return embedded;
  }
}

function endOf({ page, end }: Span): string {
  return `${page} ${end}`;
}
