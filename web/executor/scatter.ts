import code from "../../wasm/_built/planes.wasm" with { type: "bytes" };
import type { Plane } from "./program";
import type { Run } from "./windows";

const PAGE_BYTES = 64 << 10;
const RESERVED_BYTES = PAGE_BYTES; // the module's own, as wasm/build.py links it

type Gather = (to: number, from: number, blocks: number, stride: number, size: number) => void;

let module: WebAssembly.Module | undefined;

/** Memory to read windows of the file into, and the WebAssembly that takes their fields apart. */
export class Scatter {
  readonly windows: Uint8Array<ArrayBuffer>[];
  private readonly scratch: Uint8Array<ArrayBuffer>;
  private readonly gather: Gather;

  constructor(count: number, windowBytes: number) {
    const pitch = 16 * Math.ceil(windowBytes / 16);
    const pages = Math.ceil((RESERVED_BYTES + (count + 1) * pitch) / PAGE_BYTES);
    const memory = new WebAssembly.Memory({ initial: pages, maximum: pages });
    const region = (index: number) => new Uint8Array(memory.buffer, RESERVED_BYTES + index * pitch, pitch);
    module ??= new WebAssembly.Module(code);
    this.gather = new WebAssembly.Instance(module, { env: { memory } }).exports.gather_plane as Gather;
    this.windows = Array.from({ length: count }, (_, index) => region(index));
    this.scratch = region(count);
  }

  /** One field of a run's blocks, padded with zeros to 4 bytes. It lasts until the next call. */
  plane(window: Uint8Array<ArrayBuffer>, run: Run, plane: Plane): Uint8Array<ArrayBuffer> {
    const stride = run.upload.block_bytes;
    const first = run.position + plane.start;
    const bytes = run.blocks * plane.size;
    if (plane.size === stride && bytes % 4 === 0) return window.subarray(first, first + bytes);
    this.gather(this.scratch.byteOffset, window.byteOffset + first, run.blocks, stride, plane.size);
    return this.scratch.subarray(0, Math.ceil(bytes / 4) * 4).fill(0, bytes);
  }
}
