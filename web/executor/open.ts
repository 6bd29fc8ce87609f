import { messageOf } from "../errors";
import type { Source } from "../sources/source";
import { WebGpuExecutor } from "./executor";
import type { Caps, Program, Progress } from "./program";
import { WasmExecutor } from "./wasm/executor";

/** Each takes the Programs that were compiled for its own caps. */
export interface Executor {
  readonly caps: Caps;
  load(program: Program<unknown>, source: Source, progress: Progress): Promise<void>;
  write(buffer: number, offset: number, data: Uint8Array<ArrayBuffer>): void;
}

/** "auto" takes a real GPU, then WASM, then a software adapter, and says why in the executor's caps. */
export async function openExecutor(backend: string, threads: number | undefined, least: boolean): Promise<Executor> {
  if (backend === "webgpu") return WebGpuExecutor.open(least);
  if (backend === "wasm") return WasmExecutor.open(threads, least);

  const gpu = await WebGpuExecutor.open(least).catch(messageOf);
  if (typeof gpu === "string") return chosen(await WasmExecutor.open(threads, least), gpu);
  if (!gpu.caps.software) return chosen(gpu, "the browser offers a GPU");
  const wasm = await WasmExecutor.open(threads, least).catch(messageOf);
  if (typeof wasm === "string") return chosen(gpu, `the browser offers no GPU, and ${wasm}`);
  gpu.close();
  return chosen(wasm, "the browser's only WebGPU adapter is software, which is slower");
}

function chosen(executor: Executor, reason: string): Executor {
  executor.caps.reason = reason;
  return executor;
}
