/** The JavaScript API. Each model lives in a worker of its own. */

import { WebggufError } from "../executor/errors";
import { Connection } from "./connection";
import type { ChatOptions, GenerateOptions, Info, LoadOptions, LoadProgress, Message, Piece } from "./types";

export type * from "./types";
export type { Model };
export { WebggufError };

export async function load(source: string | URL | Blob, options: LoadOptions = {}): Promise<Model> {
  const { onProgress, signal, ...settings } = options;
  signal?.throwIfAborted();
  const file = source instanceof Blob ? source : undefined;
  const url = source instanceof Blob ? undefined : new URL(source, location.href).href;
  const connection = new Connection();
  const abort = () => connection.close(signal?.reason);
  signal?.addEventListener("abort", abort);
  try {
    onProgress?.({ stage: "Starting Python", done: 0, total: 0 });
    for await (const [kind, value] of connection.call<object>("load", { url, ...settings }, file)) {
      if (kind === "item") return new Model(connection, camelCased(value) as Info);
      onProgress?.(value as LoadProgress);
    }
    throw new WebggufError("Error", "the worker ended the load without a model");
  } catch (error) {
    connection.close(error);
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

class Model {
  constructor(
    private readonly connection: Connection,
    readonly info: Info,
  ) {}

  chat(messages: Message[], options: ChatOptions = {}): AsyncGenerator<Piece> {
    return this.generate("chat", { messages }, options);
  }

  complete(prompt: string, options: GenerateOptions = {}): AsyncGenerator<Piece> {
    return this.generate("complete", { prompt }, options);
  }

  /** Ends the worker, which frees the model's memory on the host and on the device. */
  close(): void {
    this.connection.close(new WebggufError("Error", "the model is closed"));
  }

  private async *generate(method: string, input: object, options: GenerateOptions): AsyncGenerator<Piece> {
    const { signal, ...settings } = options;
    const args = { ...input, ...snakeCased(settings) };
    for await (const [, piece] of this.connection.call<{ usage: object | null }>(method, args, undefined, signal)) {
      yield camelCased({ ...piece, usage: piece.usage && camelCased(piece.usage) }) as Piece;
    }
  }
}

function camelCased(fields: object): object {
  return renamed(fields, (key) => key.replace(/_(.)/g, (_, letter: string) => letter.toUpperCase()));
}

function snakeCased(fields: object): object {
  return renamed(fields, (key) => key.replace(/[A-Z]/g, (letter) => `_${letter.toLowerCase()}`));
}

function renamed(fields: object, rename: (key: string) => string): object {
  return Object.fromEntries(Object.entries(fields).map(([key, value]) => [rename(key), value]));
}
