/** Puts a chat's files into its prompt: whole if they fit, or else the passages that are nearest to the question. */

import type { ChatOptions, Model } from "../../client/index";
import { messageOf } from "../../errors";
import type { Job } from "../activity";
import type { Attachment, Passage, Source } from "../store/database";
import { messagesOf, type Turn } from "../turns";
import { textAt } from "./chunk";
import { passagesOf } from "./embed";
import type { EncoderSlot } from "./encoder";
import { nearest } from "./search";
import { placeOf } from "./sources";

const PROMPT_SHARE = 3 / 4; // of the context; `truncate` leaves the same room for the answer
const MOST_PASSAGES = 5;
const LONGEST_TOKEN = 16; // characters, on average: text that is too long even so is not worth tokenising

export interface Prompt {
  turns: Turn[];
  sources: Source[];
}

/** Gives nothing if a search is needed, and the user declines the encoder. */
export async function withFiles(
  turns: Turn[],
  files: Attachment[],
  fits: (turns: Turn[]) => Promise<boolean>,
  encoders: EncoderSlot,
  job: Job,
): Promise<Prompt | undefined> {
  const [first, last] = [turns.findIndex(({ role }) => role === "user"), turns.length - 1];
  const question = turns[last]?.content ?? "";
  const quoting = (sources: Source[], at: number) =>
    turns.with(at, { ...turns[at], role: "user", content: quoted(sources, turns[at]?.content ?? "") });
  // Earlier turns give way to the files, as they do to a long question.
  const fitsAlone = (sources: Source[]) => fits(quoting(sources, last).toSpliced(first, last - first));

  const pages = files.flatMap((file) => file.pages.flatMap((text, page) => (text ? [sourceOf(file, page, text)] : [])));
  const whole = files.map(({ name }) => ({ name }));
  // In the first turn they stay in the model's cache from one question to the next.
  if (await fits(quoting(pages, first))) return { turns: quoting(pages, first), sources: whole };
  if (first < last && (await fitsAlone(pages))) return { turns: quoting(pages, last), sources: whole };

  const found = await search(question, files, encoders, job);
  if (!found) return undefined;
  for (; found.length > 0; found.pop()) {
    if (await fitsAlone(found)) return { turns: quoting(found, last), sources: found };
  }
  throw new Error(
    "the context has no room for a passage beside the question. Shorten it, or raise the context in Settings.",
  );
}

async function search(question: string, files: Attachment[], encoders: EncoderSlot, job: Job) {
  try {
    const encoder = await encoders.open(job);
    if (!encoder) return undefined;
    const passages: Passage[][] = [];
    for (const file of files) passages.push(await passagesOf(file, encoder, job));
    job.show({ text: "Searching the files…" });
    const query = await encoder.model.embed(question, { kind: "query", truncate: true, signal: job.signal });
    return nearest(passages.flat(), query, MOST_PASSAGES).flatMap((passage) => {
      const file = files.find(({ id }) => id === passage.attachment);
      return file ? [sourceOf(file, passage.page, textAt(file.pages, passage))] : [];
    });
  } catch (error) {
    if ((error as Error).name === "DeviceError") encoders.lose();
    // A plain error, since the chat's own model is sound.
    throw new Error(`the encoder ${encoders.name} could not search the files: ${messageOf(error)}`);
  }
}

/** An answer of no tokens costs only the tokenising, and leaves the model's cache as it is. */
export async function fitsContext(model: Model, turns: Turn[], options: ChatOptions): Promise<boolean> {
  const room = PROMPT_SHARE * model.info.context;
  if (turns.reduce((sum, { content }) => sum + content.length, 0) > LONGEST_TOKEN * room) return false;
  let length = Infinity;
  try {
    for await (const _ of model.chat(messagesOf(turns), {
      ...options,
      maxTokens: 0,
      truncate: false,
      onPrompt: ({ tokens }) => (length = tokens),
    }));
  } catch (error) {
    if ((error as Error).name !== "ContextError") throw error;
  }
  return length <= room;
}

function sourceOf({ name, type }: Attachment, page: number, text: string): Source {
  return type === "pdf" ? { name, page: page + 1, text } : { name, text };
}

function quoted(sources: Source[], question: string): string {
  const quotes = sources.map((source) => `[${placeOf(source)}]\n${source.text}`);
  return ["This text is from my files.", ...quotes, "[End of the files]", question].join("\n\n");
}
