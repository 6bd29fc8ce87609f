/** Errors about options, in JavaScript's names for them. */

import { WebggufError } from "../errors";
import { snakeCase } from "./names";
import type { AskOptions, ChatOptions, EmbedOptions, GenerateOptions, LoadOptions, RerankOptions } from "./types";

const load: Record<keyof LoadOptions, true> = {
  backend: true,
  threads: true,
  context: true,
  precision: true,
  kvType: true,
  gpuLayers: true,
  parallel: true,
  promptCache: true,
  draft: true,
  mmproj: true,
  maxImageTokens: true,
  chatTemplate: true,
  lora: true,
  cache: true,
  hub: true,
  onWarning: true,
  onProgress: true,
  signal: true,
};

const complete: Record<keyof GenerateOptions, true> = {
  maxTokens: true,
  temperature: true,
  topK: true,
  topP: true,
  minP: true,
  repetitionPenalty: true,
  presencePenalty: true,
  frequencyPenalty: true,
  logitBias: true,
  logprobs: true,
  seed: true,
  stop: true,
  jsonSchema: true,
  grammar: true,
  lora: true,
  loraScale: true,
  signal: true,
};

const chat: Record<keyof ChatOptions, true> = {
  ...complete,
  truncate: true,
  variables: true,
  tools: true,
  toolChoice: true,
  parallelToolCalls: true,
  splitThinking: true,
  continueFinalMessage: true,
  onPrompt: true,
  onProgress: true,
};

const ask: Record<keyof AskOptions, true> = { ...chat, system: true };

const embed: Record<keyof EmbedOptions, true> = {
  kind: true,
  dimensions: true,
  normalize: true,
  truncate: true,
  onProgress: true,
  signal: true,
};

const rerank: Record<keyof RerankOptions, true> = { topN: true, truncate: true, signal: true };

/** The names that each call takes. They are records so that the compiler holds each to its type. */
export const OPTIONS = { load, complete, chat, ask, embed, rerank };

/** `settings` are the options that go to Python, which takes its own spelling of them too. */
export function refuseUnknown(settings: object, known: object): void {
  const names = Object.keys(known);
  for (const [name, value] of Object.entries(settings)) {
    if (value !== undefined && !names.some((each) => snakeCase(each) === snakeCase(name))) {
      throw new WebggufError("Error", `unknown option "${name}"; the options are ${names.join(", ")}`);
    }
  }
}

/** Respells the options that an error from Python names. A name in quotes or in a path is the caller's own text. */
export function respelled(error: unknown, known: object): unknown {
  if (!(error instanceof WebggufError)) return error;
  const names = new Map(Object.keys(known).map((name) => [snakeCase(name), name]));
  const message = error.message.replace(/(?<=^| )\w+(?=$|[ ,;:])/g, (word) => names.get(word) ?? word);
  return message === error.message ? error : new WebggufError(error.kind, message);
}
