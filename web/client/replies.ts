/** Whole answers, by the rules of webgguf/api/replies.py. */

import { WebggufError } from "../errors";
import { OPTIONS, refuseUnknown } from "./options";
import type { AskOptions, ChatOptions, Message, Piece, Reply } from "./types";

type Chat = (messages: Message[], options: ChatOptions) => AsyncGenerator<Piece>;
type Question = string | Message[];

const CUT_SHORT = "the reply was cut short, by maxTokens, stop or the context, before its JSON ended";

export async function askOne<T>(chat: Chat, prompt: Question, options: AskOptions): Promise<Reply<T>> {
  const reply = await replyTo<T>(chat, prompt, options);
  if (reply.error) throw new WebggufError("Error", `${reply.error}; the text was ${reply.text.slice(0, 200)}`);
  return reply;
}

export async function askAll<T>(
  chat: Chat,
  prompts: readonly Question[],
  { onProgress, signal, ...options }: AskOptions,
  atOnce: number,
): Promise<Reply<T>[]> {
  if (!Array.isArray(prompts)) throw new WebggufError("Error", "prompts must be an array; `ask` takes one");
  const failed = new AbortController();
  const shared = { ...options, signal: signal ? AbortSignal.any([signal, failed.signal]) : failed.signal };
  const pending = prompts.entries();
  const replies: Reply<T>[] = [];
  let done = 0;

  async function work(): Promise<void> {
    for (const [index, prompt] of pending) {
      replies[index] = await replyTo<T>(chat, prompt, shared).catch((error) => {
        if (error instanceof WebggufError && error.kind === "ContextError") return joined<T>([], error.message);
        throw error;
      });
      done += 1;
      onProgress?.({ stage: "Answering", done, total: prompts.length });
    }
  }

  await Promise.all(Array.from({ length: atOnce }, work)).finally(() => failed.abort());
  return replies;
}

async function replyTo<T>(chat: Chat, prompt: Question, { system, ...options }: AskOptions): Promise<Reply<T>> {
  refuseUnknown(options, OPTIONS.ask);
  const turns = typeof prompt === "string" ? [{ role: "user", content: prompt }] : prompt;
  if (!Array.isArray(turns)) throw new WebggufError("Error", "a prompt must be a string or an array of messages");
  const messages = system ? [{ role: "system", content: system }, ...turns] : turns;
  const pieces: Piece[] = [];
  for await (const piece of chat(messages, { splitThinking: true, ...options })) pieces.push(piece);
  const reply = joined<T>(pieces, null);
  if (!options.jsonSchema || reply.toolCalls.length > 0) return reply;
  if (reply.finishReason === "length") return { ...reply, error: CUT_SHORT };
  try {
    return { ...reply, parsed: JSON.parse(reply.text) };
  } catch {
    return { ...reply, error: CUT_SHORT };
  }
}

function joined<T>(pieces: Piece[], error: string | null): Reply<T> {
  const last = pieces.at(-1);
  return {
    text: pieces.map((piece) => piece.text).join(""),
    parsed: null,
    thinking: pieces.map((piece) => piece.thinking).join(""),
    toolCalls: pieces.flatMap((piece) => piece.toolCalls),
    usage: last?.usage ?? null,
    finishReason: last?.finishReason ?? null,
    notice: last?.notice ?? null,
    logprobs: pieces.flatMap((piece) => piece.logprobs),
    error,
  };
}
