import { supersededCopy } from "../cache/fallback";
import { messageOf, WebggufError } from "../errors";
import { isHubName, locate } from "../sources/hub";
import { Connection } from "./connection";
import { camelCased, snakeCased } from "./names";
import { OPTIONS, refuseUnknown, respelled } from "./options";
import type { Info, LoadOptions, LoadProgress, ModelSource } from "./types";

/** Loads a model. Where its file has changed on the server and the new one fails, the cached one is used. */
export async function startOrFallBack(source: ModelSource, options: LoadOptions): ReturnType<typeof start> {
  const { cache = true, hub, signal, onWarning = console.warn } = options;
  try {
    return await start("load", source, options);
  } catch (error) {
    if (!cache || signal?.aborted || filesOf(source)) throw error;
    const files = await addressOf(String(source), hub)
      .then(supersededCopy)
      .catch(() => undefined);
    if (!files) throw error;
    const started = await start("load", files, options);
    onWarning(`The cached copy of ${files[0]?.name} is used, because the server's did not load: ${messageOf(error)}`);
    return started;
  }
}

/**
 * Starts a worker and a model in it. `rehearse` does all that `load` does except read the weights.
 * `forChat` is the chat page's own option, which refuses an encoder.
 */
export async function start(
  method: "load" | "rehearse",
  source: ModelSource,
  { onProgress, onWarning = console.warn, signal, hub, forChat, ...settings }: LoadOptions & { forChat?: true },
): Promise<{ connection: Connection; info: Info }> {
  signal?.throwIfAborted();
  refuseUnknown(settings, OPTIONS.load);
  const files = filesOf(source);
  const connection = new Connection();
  const abort = () => connection.close(signal?.reason);
  signal?.addEventListener("abort", abort);
  try {
    onProgress?.({ stage: "Starting", done: 0, total: 0 });
    const url = files ? undefined : await addressOf(String(source), hub);
    const draft = await draftOf(settings.draft, hub);
    for await (const [kind, value] of connection.call<unknown>(
      method,
      { url, ...snakeCased({ ...settings, draft, forChat }) },
      files,
    )) {
      if (kind === "item") {
        const info = camelCased(value as object) as Info;
        return { connection, info: { ...info, sampling: camelCased(info.sampling) } };
      }
      if (kind === "warning") onWarning(value as string);
      else onProgress?.(value as LoadProgress);
    }
    throw new WebggufError("Error", "the worker ended the load without a model");
  } catch (error) {
    connection.close(error);
    throw respelled(error, OPTIONS.load);
  } finally {
    signal?.removeEventListener("abort", abort);
  }
}

/** Python refuses what is no string. */
async function draftOf(draft: unknown, hub?: string): Promise<unknown> {
  const isModel = draft instanceof URL || (typeof draft === "string" && !["", "auto", "lookup", "off"].includes(draft));
  return isModel ? addressOf(String(draft), hub) : draft;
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
