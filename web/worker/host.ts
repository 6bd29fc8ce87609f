/** What webgguf/backends/browser.py calls: in our worker, or as host.js in any other Pyodide. */

import { wholeModels } from "../cache/entries";
import { PrivatePrompts } from "../cache/prompt-store";
import { ServedPrompts } from "../cache/served-prompts";
import { CachedSource, type Reports, withCachedParts } from "../cache/source";
import { type Executor, openExecutor } from "../executor/open";
import type { Progress } from "../executor/program";
import type { Masker } from "../grammar/xgrammar";
import { Cutter, pictureSize } from "../images/cutter";
import { adapterFiles } from "../sources/adapter";
import { openStart, openUrl } from "../sources/http";
import { isHubName, locate, repoFiles } from "../sources/hub";
import { JoinedSource, openParts, partFiles } from "../sources/parts";
import { BlobSource, type Source } from "../sources/source";

// A notebook's relative URL is meant from its site, and not from its kernel's script.
const BASE = location.href.replace(/extensions\/@jupyterlite\/.*/, "");

let early: { url: string; cache: boolean; source: Promise<JoinedSource> } | undefined;

/** Asks the server and the cache about a model while Python starts. `openSource` takes the answer, or the error. */
export function openEarly(url: string, cache: boolean, headerOnly: boolean): void {
  early = { url, cache, source: openAddress(url, cache, undefined, headerOnly ? openStart : openUrl) };
  early.source.catch(() => {});
}

async function openAddress(address: string, cache: boolean, hub?: string, open = openUrl): Promise<JoinedSource> {
  const url = await locate(address, BASE, hub);
  return openParts<Source>(url, cache ? (part) => CachedSource.open(part, open) : open);
}

export const host = {
  async openSource(source: string | Blob | Blob[], cache: boolean, hub?: string): Promise<JoinedSource> {
    if (typeof source !== "string")
      return new JoinedSource(partFiles([source].flat()).map((file) => new BlobSource(file)));
    const opened = early?.url === source && early.cache === cache ? early.source : openAddress(source, cache, hub);
    early = undefined;
    return opened;
  },

  async openAdapter(source: string | Blob | Blob[], cache: boolean, hub?: string): Promise<Source[]> {
    return (await adapterFiles(source, BASE, cache, hub)).map((file) => new BlobSource(file));
  },

  isHubName,

  async hubFiles(address: string, cached: boolean, hub?: string): Promise<string> {
    return JSON.stringify(await repoFiles(address, cached ? await wholeModels() : undefined, hub));
  },

  async readSource(source: Source, offset: number, length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(length);
    await source.readInto(offset, bytes);
    return bytes;
  },

  /** Weights that nothing vouches for get an identity of their own, which no later load shares. */
  async identify(source: JoinedSource): Promise<string> {
    const parts = await Promise.all(source.parts.map((part) => part.identity?.().catch(() => undefined)));
    return (parts.every(Boolean) ? parts : crypto.getRandomValues(new Uint32Array(4))).join("\n");
  },

  openPrompts: (name: string) => new PrivatePrompts(name),

  openServedPrompts: (url: string) => new ServedPrompts(url),

  openExecutor,

  scatter(executor: Executor, spans: string, data: Uint8Array<ArrayBuffer>): void {
    let end = 0;
    for (const [buffer, offset, size] of JSON.parse(spans)) {
      end += size;
      executor.write(buffer, offset, data.subarray(end - size, end));
    }
  },

  pictureSize,

  openCutter: Cutter.open,

  /** Any other Pyodide brings the file from the wheel, and gives its URL. */
  async openMasker(url: string | undefined, ...vocabulary: Parameters<typeof Masker.open>): Promise<Masker> {
    const file = url ?? new URL("./xgrammar.js", import.meta.url).href;
    const module: { Masker: typeof Masker } = await import(/* @vite-ignore */ /* webpackIgnore: true */ file);
    return module.Masker.open(...vocabulary);
  },

  loadProgram(
    executor: Executor,
    json: string,
    source: JoinedSource,
    uploaded: Progress,
    progress: Reports["progress"],
    warn: Reports["warn"],
    signal: AbortSignal,
  ): Promise<void> {
    const load = (weights: Source) => executor.load(JSON.parse(json), weights, uploaded);
    const cached = source.parts.filter((part) => part instanceof CachedSource);
    return cached.length > 0 ? withCachedParts(cached, { progress, warn, signal }, load) : load(source);
  },
};
