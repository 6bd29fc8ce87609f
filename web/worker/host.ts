/** What Python imports as `webgguf_host`. Only webgguf/backends/browser.py calls it. */

import { WebGpuExecutor } from "../executor/executor";
import { openUrl } from "../executor/http";
import type { Progress } from "../executor/program";
import { BlobSource, type Source } from "../executor/source";

export const host = {
  async openSource(source: string | Blob): Promise<Source> {
    return typeof source === "string" ? openUrl(new URL(source, location.href).href) : new BlobSource(source);
  },

  async readSource(source: Source, offset: number, length: number): Promise<Uint8Array> {
    const bytes = new Uint8Array(length);
    await source.readInto(offset, bytes);
    return bytes;
  },

  openWebGpu: WebGpuExecutor.open,

  loadProgram(executor: WebGpuExecutor, json: string, source: Source, progress?: Progress): Promise<void> {
    return executor.load(JSON.parse(json), source, progress ?? (() => {}));
  },
};
