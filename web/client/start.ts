import { WebggufError } from "../executor/errors";
import { Connection } from "./connection";
import { camelCased } from "./names";
import type { Info, LoadOptions, LoadProgress } from "./types";

/** Starts a worker and a model in it. `rehearse` does all that `load` does except read the weights. */
export async function start(
  method: "load" | "rehearse",
  source: string | URL | Blob,
  { onProgress, onWarning = console.warn, signal, ...settings }: LoadOptions,
): Promise<{ connection: Connection; info: Info }> {
  signal?.throwIfAborted();
  const file = source instanceof Blob ? source : undefined;
  const url = source instanceof Blob ? undefined : new URL(source, location.href).href;
  const connection = new Connection();
  const abort = () => connection.close(signal?.reason);
  signal?.addEventListener("abort", abort);
  try {
    onProgress?.({ stage: "Starting", done: 0, total: 0 });
    for await (const [kind, value] of connection.call<unknown>(method, { url, ...settings }, file)) {
      if (kind === "item") return { connection, info: camelCased(value as object) as Info };
      if (kind === "warning") onWarning(value as string);
      else onProgress?.(value as LoadProgress);
    }
    throw new WebggufError("Error", "the worker ended the load without a model");
  } catch (error) {
    connection.close(error);
    throw error;
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}
