/** What webgguf/backends/browser.py calls: in our worker, or as host.js in any other Pyodide. */

import { CachedSource, type Reports } from "../cache/source";
import { openUrl } from "../executor/http";
import { locate } from "../executor/hub";
import { type Executor, openExecutor } from "../executor/open";
import type { Progress } from "../executor/program";
import { BlobSource, type Source } from "../executor/source";

export const host = {
  async openSource(source: string | Blob, cache: boolean, hub?: string): Promise<Source> {
    if (typeof source !== "string") return new BlobSource(source);
    const url = await locate(source, location.href, hub);
    return cache ? CachedSource.open(url) : openUrl(url);
  },

  async readSource(source: Source, offset: number, length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(length);
    await source.readInto(offset, bytes);
    return bytes;
  },

  openExecutor,

  loadProgram(
    executor: Executor,
    json: string,
    source: Source,
    uploaded: Progress,
    progress: Reports["progress"],
    warn: Reports["warn"],
  ): Promise<void> {
    const load = (weights: Source) => executor.load(JSON.parse(json), weights, uploaded);
    return source instanceof CachedSource ? source.withWeights({ progress, warn }, load) : load(source);
  },
};
