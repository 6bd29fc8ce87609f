import { messageOf, WebggufError } from "../../errors";
import type { Source } from "../../sources/source";
import { at, type Caps, type Instruction, type Program, type Progress, type Upload } from "../program";
import { planWindows } from "../windows";
import { type Layout, layOut, MAX_BUFFER_BYTES, PREPARE } from "./layout";
import { compileCore } from "./module";
import { type Order, Thread } from "./thread";

const MAX_DEFAULT_THREADS = 8; // a browser counts hyperthreads and slow cores too, and does not say which they are
const LANES = 4;
const WINDOWS = 256; // with a window a lane, loading holds a 64th of the file
const WINDOW_BYTES = { least: 1 << 19, most: 8 << 20 };

/** Replays a Program on the C core. `write` and `submit` never throw: their failures reject the next `read`. */
export class WasmExecutor {
  private threads: Thread[] = [];
  private layout?: Layout;

  static async open(wanted: number | undefined, plainOnly: boolean): Promise<WasmExecutor> {
    const canShare = crossOriginIsolated && "SharedArrayBuffer" in self; // WebKitGTK can be isolated, and still lack it
    const threads = canShare ? (wanted ?? Math.min(navigator.hardwareConcurrency, MAX_DEFAULT_THREADS)) : 1;
    const { module, isRelaxed } = await compileCore(threads > 1, plainOnly);
    const count = threads > 1 ? `${threads} threads` : "1 thread";
    const limit = crossOriginIsolated ? "" : ", as the page is not cross-origin isolated";
    return new WasmExecutor(module, {
      backend: "wasm",
      adapter: `CPU (${isRelaxed ? "relaxed SIMD" : "SIMD128"}, ${count}${limit})`,
      language: "core",
      gpu: false,
      prefill_rows: 128, // as CORE_CAPS in webgguf/program.py
      software: false,
      f16: true,
      subgroup_min: 0,
      max_binding_bytes: 2 ** 40, // only the total is limited
      max_shared_bytes: 0,
      max_total_bytes: MAX_BUFFER_BYTES,
      threads,
    });
  }

  private constructor(
    private readonly module: WebAssembly.Module,
    readonly caps: Caps & { threads: number },
  ) {}

  async load(program: Program<Instruction>, source: Source, progress: Progress): Promise<void> {
    this.close();
    const layout = layOut(program, this.caps.threads);
    this.layout = layout;
    await this.start(layout); // a model that does not fit fails before it is downloaded
    this.put(layout.table, Uint32Array.from(layout.buffers));
    for (const { address, words } of layout.entries.values()) this.put(address, words.slice());
    for (const { buffer, offset, words } of program.constants) {
      this.put(this.address(buffer, offset), Uint32Array.from(words));
    }
    await this.upload(program.uploads, source, progress);
    if (program.uploads.length > 0) await this.ask(this.runOrder(PREPARE, 1, 1));
  }

  write(buffer: number, offset: number, data: Uint8Array<ArrayBuffer>): void {
    this.tell(() => ({ kind: "write", address: this.address(buffer, offset), data: data.slice() }));
  }

  submit(entry: string, rows: number, repeat: number): void {
    this.tell(() => this.runOrder(entry, rows, repeat));
  }

  async read(buffer: number, offset: number, size: number): Promise<ArrayBuffer> {
    return this.ask({ kind: "read", address: this.address(buffer, offset), size });
  }

  close(): void {
    this.fail("the model is closed");
  }

  private async start({ pages, team, table, stackTops }: Layout): Promise<void> {
    const { threads } = this.caps;
    const crashed = (cause: string) => this.fail(`the wasm back end failed with ${pages >> 4} MiB of memory: ${cause}`);
    this.threads = stackTops.map(() => new Thread(crashed));
    const start = (index: number, memory: WebAssembly.Memory | WebAssembly.MemoryDescriptor) => {
      const order = { module: this.module, memory, index, threads, stackTop: at(stackTops, index), team, table };
      return at(this.threads, index).ask<WebAssembly.Memory>({ kind: "start", ...order });
    };
    const memory = await start(0, { initial: pages, maximum: pages, shared: threads > 1 });
    await Promise.all(stackTops.map((_, index) => index > 0 && start(index, memory)));
  }

  /** Weights arrive as the file has them. Lanes take windows in turn, and reuse their memory. */
  private async upload(uploads: Upload[], source: Source, progress: Progress): Promise<void> {
    const limit = Math.min(Math.max(source.size / WINDOWS, WINDOW_BYTES.least), WINDOW_BYTES.most);
    const windows = planWindows(uploads, Math.floor(limit));
    const total = windows.reduce((sum, { length }) => sum + length, 0);
    const remaining = windows.values();
    let done = 0;

    const lane = async () => {
      let held = new ArrayBuffer(limit);
      for (const { start, length, runs } of remaining) {
        await source.readInto(start, new Uint8Array(held, 0, length));
        for (const { upload, firstBlock, blocks, position } of runs) {
          const address = this.address(upload.buffer, at(upload.planes, 0).offset + firstBlock * upload.block_bytes);
          const data = new Uint8Array(held, position, blocks * upload.block_bytes);
          held = await this.ask({ kind: "write", address, data });
        }
        done += length;
        progress(done, total);
      }
    };
    await Promise.all(Array.from({ length: Math.min(LANES, windows.length) }, lane));
  }

  private runOrder(entry: string, rows: number, repeat: number): Order {
    const code = this.layout?.entries.get(entry);
    if (!code) throw new RangeError(`the Program has no entry named ${entry}`);
    return { kind: "run", address: code.address, words: code.words.length, rows, repeat };
  }

  private address(buffer: number, offset: number): number {
    return at(this.layout?.buffers ?? [], buffer) + offset;
  }

  private put(address: number, words: Uint32Array<ArrayBuffer>): void {
    this.tell(() => ({ kind: "write", address, data: new Uint8Array(words.buffer) }));
  }

  private ask(order: Order): Promise<ArrayBuffer> {
    return at(this.threads, 0).ask(order);
  }

  private tell(order: () => Order): void {
    try {
      this.ask(order()).catch(() => {}); // the thread keeps its failure for the next read
    } catch (cause) {
      this.fail(messageOf(cause));
    }
  }

  private fail(message: string): void {
    for (const thread of this.threads) thread.end(new WebggufError("DeviceError", message));
  }
}
