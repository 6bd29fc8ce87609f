import { WebggufError } from "../errors";
import { isHubName, locate } from "../sources/hub";
import { Connection } from "./connection";
import { camelCased, snakeCased } from "./names";
import type { Info, LoadOptions, LoadProgress, ModelSource } from "./types";

/** Starts a worker and a model in it. `rehearse` does all that `load` does except read the weights. */
export async function start(
  method: "load" | "rehearse",
  source: ModelSource,
  { onProgress, onWarning = console.warn, signal, hub, ...settings }: LoadOptions,
): Promise<{ connection: Connection; info: Info }> {
  signal?.throwIfAborted();
  const files = filesOf(source);
  const connection = new Connection();
  const abort = () => connection.close(signal?.reason);
  signal?.addEventListener("abort", abort);
  try {
    onProgress?.({ stage: "Starting", done: 0, total: 0 });
    const url = files ? undefined : await addressOf(String(source), hub);
    for await (const [kind, value] of connection.call<unknown>(method, { url, ...snakeCased(settings) }, files)) {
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

function filesOf(source: ModelSource): Blob[] | undefined {
  if (source instanceof Blob) return [source];
  return Array.isArray(source) || source instanceof FileList ? Array.from(source) : undefined;
}

/** `models/tiny` has the form of a Hub name, but a file of the page's own site wins, as does one that may be cached. */
async function addressOf(text: string, hub?: string): Promise<string> {
  const { href } = new URL(text, location.href);
  if (!isHubName(text)) return href;
  const response = await fetch(href, { method: "HEAD" }).catch(() => undefined);
  // For a missing file, a bucket may answer 403, and a single-page app its own HTML.
  const absent =
    response && ([403, 404].includes(response.status) || response.headers.get("Content-Type")?.startsWith("text/html"));
  return absent ? locate(text, location.href, hub) : href;
}
