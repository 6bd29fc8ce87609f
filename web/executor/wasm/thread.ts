/** A worker that runs the core. Thread 0 owns the memory and takes orders in turn; the others stay in the core. */

interface Start {
  kind: "start";
  module: WebAssembly.Module;
  /** Thread 0 makes the memory from its description, and answers with it if it is shared. */
  memory: WebAssembly.Memory | WebAssembly.MemoryDescriptor;
  index: number;
  threads: number;
  stackTop: number;
  team: number;
  table: number;
}

export type Order =
  | Start
  | { kind: "write"; address: number; data: Uint8Array<ArrayBuffer> }
  | { kind: "run"; address: number; words: number; rows: number; repeat: number }
  | { kind: "read"; address: number; size: number };

interface Core {
  __stack_pointer: WebAssembly.Global;
  core_interpreter(): number;
  core_start(team: number, interpreter: number, buffers: number, threads: number): void;
  core_run(team: number, code: number, words: number, rows: number, repeat: number): void;
  core_serve(team: number, index: number): void;
}

/** The worker's whole script, so it may use nothing from outside itself. It answers every order once. */
function main(): void {
  let core: Core;
  let bytes: Uint8Array;
  let team: number;

  function start(order: Start): void {
    const memory = order.memory instanceof WebAssembly.Memory ? order.memory : new WebAssembly.Memory(order.memory);
    core = new WebAssembly.Instance(order.module, { env: { memory } }).exports as unknown as Core;
    core.__stack_pointer.value = order.stackTop;
    bytes = new Uint8Array(memory.buffer);
    team = order.team;
    if (order.index === 0) core.core_start(team, core.core_interpreter(), order.table, order.threads);
    postMessage(order.threads > 1 ? memory : null);
    if (order.index > 0) core.core_serve(team, order.index);
  }

  addEventListener("message", ({ data: order }: MessageEvent<Order>) => {
    if (order.kind === "start") {
      start(order);
    } else if (order.kind === "run") {
      core.core_run(team, order.address, order.words, order.rows, order.repeat);
      postMessage(null);
    } else if (order.kind === "write") {
      bytes.set(order.data, order.address);
      postMessage(order.data.buffer, { transfer: [order.data.buffer] });
    } else {
      const { buffer } = bytes.slice(order.address, order.address + order.size);
      postMessage(buffer, { transfer: [buffer] });
    }
  });
}

let script: string | undefined;

export class Thread {
  private readonly worker: Worker;
  private readonly waiting: PromiseWithResolvers<unknown>[] = [];
  private failure?: Error;

  constructor(onCrash: (message: string) => void) {
    script ??= URL.createObjectURL(new Blob([`(${main})()`], { type: "text/javascript" }));
    this.worker = new Worker(script);
    this.worker.onmessage = ({ data }) => this.waiting.shift()?.resolve(data);
    this.worker.onerror = (event) => {
      event.preventDefault();
      onCrash(event.message || "a worker did not start");
    };
  }

  /** A write gives its data's buffer away, and gets it back as the answer. */
  ask<Answer>(order: Order): Promise<Answer> {
    if (this.failure) return Promise.reject(this.failure);
    const answer = Promise.withResolvers<unknown>();
    this.waiting.push(answer);
    this.worker.postMessage(order, order.kind === "write" ? [order.data.buffer] : []);
    return answer.promise as Promise<Answer>;
  }

  end(failure: Error): void {
    this.failure ??= failure;
    this.worker.terminate();
    for (const answer of this.waiting.splice(0)) answer.reject(this.failure);
  }
}
