/** The JavaScript API. Each model lives in a worker of its own. */

import { WebggufError } from "../errors";
import { chatCompletions } from "./completions";
import type { Connection } from "./connection";
import { withImagesApart } from "./images";
import { camelCased, snakeCased } from "./names";
import type { ChatCompletions } from "./openai";
import { OPTIONS, refuseUnknown, respelled } from "./options";
import { askAll, askOne } from "./replies";
import { startOrFallBack } from "./start";
import type {
  AskOptions,
  ChatOptions,
  EmbedOptions,
  GenerateOptions,
  Info,
  LoadOptions,
  LoadProgress,
  Message,
  ModelSource,
  Piece,
  Prompt,
  Ranked,
  Reply,
  RerankOptions,
} from "./types";
import { vectorsOf } from "./vectors";

export { type CachedModel, cachedModels, deleteCachedModel } from "../cache/entries";
export { type CachedPrompts, cachedPrompts, deleteCachedPrompts } from "../cache/prompts";
export type * from "./openai";
export type * from "./types";
export type { Model };
export { WebggufError };

export async function load(source: ModelSource, options: LoadOptions = {}): Promise<Model> {
  const { connection, info } = await startOrFallBack(source, options);
  return new Model(connection, info);
}

export interface Chat {
  (messages: Message[], options?: ChatOptions): AsyncGenerator<Piece>;
  /** OpenAI's API. */
  readonly completions: ChatCompletions;
}

class Model {
  readonly chat: Chat;

  constructor(
    private readonly connection: Connection,
    readonly info: Info,
  ) {
    const chat = (messages: Message[], options: ChatOptions = {}) => this.generate("chat", { messages }, options);
    this.chat = Object.assign(chat, { completions: chatCompletions(connection) });
  }

  complete(prompt: string, options: GenerateOptions = {}): AsyncGenerator<Piece> {
    return this.generate("complete", { prompt }, options);
  }

  /** The whole answer to a text or to messages. With `jsonSchema`, it is parsed. */
  ask<T = unknown>(prompt: string | Message[], options: AskOptions = {}): Promise<Reply<T>> {
    return askOne(this.chat, prompt, options);
  }

  /** A reply to each, in order, made `parallel` at a time. `onProgress` counts them. */
  askAll<T = unknown>(prompts: readonly (string | Message[])[], options: AskOptions = {}): Promise<Reply<T>[]> {
    return askAll(this.chat, prompts, options, this.info.parallel);
  }

  /** A vector for each text, or one for a lone string. */
  embed(text: string, options?: EmbedOptions): Promise<Float32Array>;
  embed(texts: readonly string[], options?: EmbedOptions): Promise<Float32Array[]>;
  async embed(input: string | readonly string[], options: EmbedOptions = {}): Promise<unknown> {
    const { signal, onProgress, normalize = true, ...settings } = options;
    const texts = typeof input === "string" ? [input] : input;
    const width = this.info.dimensions;
    const vectors: Float32Array[] = [];
    for await (const [, rows] of this.call<Uint8Array>("embed", { texts }, settings, signal)) {
      vectors.push(...vectorsOf(rows, width, settings.dimensions ?? width, normalize));
      onProgress?.(vectors.length, texts.length);
    }
    return typeof input === "string" ? vectors[0] : vectors;
  }

  /** Each document's index and score, best first. A score is the model's raw logit. */
  async rerank(query: string, documents: readonly string[], options: RerankOptions = {}): Promise<Ranked[]> {
    const { signal, ...settings } = options;
    for await (const [, ranked] of this.call<Ranked[]>("rerank", { query, documents }, settings, signal)) return ranked;
    throw new WebggufError("Error", "the worker gave no ranking");
  }

  /** Ends the worker, which frees the model's memory on the host and on the device. */
  close(): void {
    this.connection.close(new WebggufError("Error", "the model is closed"));
  }

  /** `savedAs` is the chat page's own option, which takes the place of `promptCache` for one answer. */
  private async *generate(
    method: "chat" | "complete",
    input: { prompt?: string; messages?: Message[] },
    options: ChatOptions & { savedAs?: string },
  ): AsyncGenerator<Piece> {
    const { signal, onPrompt, onProgress, savedAs, ...settings } = options;
    const { messages, blobs } = await withImagesApart(input.messages);
    const request = { ...input, messages, saved_as: savedAs };
    for await (const [kind, value] of this.call<object>(method, request, settings, signal, blobs)) {
      const { usage } = value as { usage: object | null };
      if (kind === "prompt") onPrompt?.(value as Prompt);
      else if (kind === "progress") onProgress?.(value as LoadProgress);
      else yield camelCased({ ...value, usage: usage && camelCased(usage) }) as Piece;
    }
  }

  private async *call<T>(
    method: keyof typeof OPTIONS,
    input: object,
    settings: object,
    signal?: AbortSignal,
    blobs?: Blob[],
  ) {
    refuseUnknown(settings, OPTIONS[method]);
    try {
      yield* this.connection.call<T>(method, { ...input, ...snakeCased(settings) }, blobs, signal);
    } catch (error) {
      throw respelled(error, OPTIONS[method]);
    }
  }
}
