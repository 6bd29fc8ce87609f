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
    const mmproj = await hubNameOrUrl(settings.mmproj);
    const [lora, adapterFiles] = await adaptersOf(method === "load" ? settings.lora : undefined);
    const projector = mmproj instanceof Blob ? { mmproj: undefined, mmprojIsLast: true } : { mmproj };
    const blobs = [...(files ?? []), ...adapterFiles, ...(mmproj instanceof Blob ? [mmproj] : [])];
    const request = snakeCased({
      url,
      ...settings,
      ...projector,
      draft,
      lora,
      forChat,
      hub: method === "load" ? hub : undefined,
    });
    for await (const [kind, value] of connection.call<unknown>(
      method,
      request,
      url && blobs.length === 0 ? undefined : blobs,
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

/** A Hub name stays one, for the worker to look up the files that it wants. */
async function hubNameOrUrl(source: unknown): Promise<unknown> {
  if (!(source instanceof URL || (typeof source === "string" && source))) return source;
  return (await meansHub(String(source))) ? source : new URL(source, location.href).href;
}

/** Each adapter's address, or else the count of its files; and all those files, in that order. */
async function adaptersOf(lora: LoadOptions["lora"]): Promise<[object | undefined, Blob[]]> {
  if (lora === undefined || lora === null) return [undefined, []];
  const isNamed = Object.getPrototypeOf(lora) === Object.prototype;
  const sources: [string, ModelSource][] = isNamed ? Object.entries(lora) : [["default", lora as ModelSource]];
  const described = sources.map(async ([name, source]) => {
    const isAddress = source instanceof URL || typeof source === "string";
    return [name, isAddress ? await hubNameOrUrl(source) : filesOf(source)?.length || null];
  });
  return [Object.fromEntries(await Promise.all(described)), sources.flatMap(([, source]) => filesOf(source) ?? [])];
}

function filesOf(source: ModelSource): Blob[] | undefined {
  if (source instanceof Blob) return [source];
  return Array.isArray(source) || source instanceof FileList ? Array.from(source) : undefined;
}

async function addressOf(text: string, hub?: string): Promise<string> {
  return (await meansHub(text)) ? locate(text, location.href, hub) : new URL(text, location.href).href;
}

/** `models/tiny` has the form of a Hub name, but a file of the page's own site wins, as does one that may be cached. */
async function meansHub(text: string): Promise<boolean> {
  if (!isHubName(text)) return false;
  const response = await fetch(new URL(text, location.href), { method: "HEAD" }).catch(() => undefined);
  if (!response) return false;
  // For a missing file, a bucket may answer 403, and a single-page app its own HTML.
  return [403, 404].includes(response.status) || Boolean(response.headers.get("Content-Type")?.startsWith("text/html"));
}
