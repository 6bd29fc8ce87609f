import type { Source } from "../sources/source";
import { openDevice } from "./device";
import { Faults } from "./faults";
import { detailsOf, timePass } from "./inspect";
import { DeviceKernel } from "./kernel";
import { Nudger } from "./nudger";
import { at, type Caps, type Kernel, type Program, type Progress } from "./program";
import { StagingPool } from "./staging";
import { uploadWeights } from "./upload";

interface BoundDispatch {
  index: number;
  kernel: DeviceKernel;
  buffers: GPUBuffer[];
  bindings?: GPUBindGroup; // made at load, unless its entry is deferred
  x: number;
  y: number;
  rowsPerGroup: number;
}

function bindingsOf(dispatch: BoundDispatch): GPUBindGroup {
  dispatch.bindings ??= dispatch.kernel.bind(dispatch.buffers);
  return dispatch.bindings;
}

function replay(pass: GPUComputePassEncoder, dispatches: BoundDispatch[], rows: number, repeat: number): void {
  for (let step = 0; step < repeat; step++) {
    for (const dispatch of dispatches) {
      const { kernel, x, y, rowsPerGroup } = dispatch;
      pass.setPipeline(kernel.pipeline);
      pass.setBindGroup(0, bindingsOf(dispatch));
      pass.dispatchWorkgroups(x, y, rowsPerGroup ? Math.ceil(rows / rowsPerGroup) : 1);
    }
  }
  pass.end();
}

/** Replays a Program on WebGPU. `write` and `submit` never throw: their failures reject the next `read`. */
export class WebGpuExecutor {
  private readonly faults: Faults;
  private readonly staging: StagingPool;
  private readonly nudger: Nudger;
  private readonly kernels = new Map<string, DeviceKernel>();
  private buffers: GPUBuffer[] = [];
  private entries = new Map<string, BoundDispatch[]>();
  private submitLimits: Record<string, number> = {};

  static async open(defaultLimits: boolean): Promise<WebGpuExecutor> {
    const { device, caps } = await openDevice(defaultLimits);
    return new WebGpuExecutor(device, caps);
  }

  private constructor(
    private readonly device: GPUDevice,
    readonly caps: Caps,
  ) {
    this.faults = new Faults(device);
    this.staging = new StagingPool(device);
    this.nudger = new Nudger(device);
  }

  async load(program: Program, source: Source, progress: Progress): Promise<void> {
    for (const buffer of this.buffers) buffer.destroy();
    await this.faults.clear();
    this.allocate(program);
    await this.faults.check(); // a model that does not fit fails before it is downloaded

    const needed = this.bind(program);
    const stop = new AbortController();
    const tasks = needed.map((kernel) => kernel.compile());
    const target = { queue: this.device.queue, buffers: this.buffers, faults: this.faults };
    tasks.push(uploadWeights(program.uploads, source, target, progress, stop.signal));
    await this.faults.check(Promise.all(tasks).finally(() => stop.abort()));
    await this.faults.check();
    void this.compileUpcoming(program);
  }

  write(buffer: number, offset: number, data: Uint8Array<ArrayBuffer>): void {
    try {
      this.device.queue.writeBuffer(at(this.buffers, buffer), offset, data);
    } catch (cause) {
      this.faults.record(cause);
    }
  }

  submit(entry: string, rows: number, repeat: number): void {
    const dispatches = this.dispatchesOf(entry);
    const most = this.submitLimits[entry] ?? dispatches.length;
    const pieces = [];
    for (let first = 0; first < dispatches.length; first += most) pieces.push(dispatches.slice(first, first + most));
    const [rounds, each] = pieces.length > 1 ? [repeat, 1] : [1, repeat];
    for (let round = 0; round < rounds; round++) {
      for (const piece of pieces) {
        const encoder = this.device.createCommandEncoder();
        replay(encoder.beginComputePass(), piece, rows, each);
        this.device.queue.submit([encoder.finish()]);
      }
    }
  }

  async read(buffer: number, offset: number, size: number): Promise<ArrayBuffer> {
    const staging = this.staging.take(size);
    try {
      const encoder = this.device.createCommandEncoder();
      encoder.copyBufferToBuffer(at(this.buffers, buffer), offset, staging, 0, size);
      this.device.queue.submit([encoder.finish()]);
      await this.faults.check(this.nudger.until(staging.mapAsync(GPUMapMode.READ, 0, size)));
      const bytes = staging.getMappedRange(0, size).slice(0);
      staging.unmap();
      this.staging.give(staging);
      return bytes;
    } catch (error) {
      staging.destroy();
      throw error;
    }
  }

  close(): void {
    this.device.destroy();
  }

  details(): object {
    return detailsOf(this.device);
  }

  async gpuSeconds(entry: string, rows: number, repeat: number, only?: number): Promise<number | undefined> {
    if (!this.device.features.has("timestamp-query")) return undefined;
    const dispatches = this.dispatchesOf(entry).filter(({ index }) => index === (only ?? index));
    const seconds = timePass(this.device, (pass) => replay(pass, dispatches, rows, repeat));
    await this.faults.check(seconds);
    return seconds;
  }

  private dispatchesOf(entry: string): BoundDispatch[] {
    const dispatches = this.entries.get(entry);
    if (!dispatches) this.faults.record(`the Program has no entry named ${entry}`);
    return dispatches ?? [];
  }

  /** One at a time, behind the first answer. A failure comes again at the kernel's use. */
  private async compileUpcoming({ upcoming }: Program): Promise<void> {
    const kernels = new Set(upcoming.flatMap((name) => this.entries.get(name) ?? []).map(({ kernel }) => kernel));
    for (const kernel of kernels) await kernel.compile().catch(() => {});
  }

  /** Kernels outlive a Program, since the next often has the same ones. */
  private kernelFor(kernel: Kernel): DeviceKernel {
    const known = this.kernels.get(kernel.source) ?? new DeviceKernel(this.device, kernel);
    this.kernels.set(kernel.source, known);
    return known;
  }

  private allocate(program: Program): void {
    const usage = GPUBufferUsage.STORAGE | GPUBufferUsage.COPY_SRC | GPUBufferUsage.COPY_DST;
    this.buffers = program.buffers.map(({ name, size }) => this.device.createBuffer({ label: name, size, usage }));
    for (const { buffer, offset, words } of program.constants) {
      this.write(buffer, offset, new Uint8Array(Uint32Array.from(words).buffer));
    }
  }

  /** Makes the bind groups that cannot wait for their first use, and returns their kernels. */
  private bind(program: Program): DeviceKernel[] {
    const kernels = program.kernels.map((kernel) => this.kernelFor(kernel));
    const needed = new Set<DeviceKernel>();
    this.entries = new Map();
    this.submitLimits = program.submit_limits;
    for (const [name, dispatches] of Object.entries(program.entries)) {
      const bound = dispatches.map(({ kernel: index, buffers, x, y, rows_per_group }) => {
        const own = buffers.map((buffer) => at(this.buffers, buffer));
        return { index, kernel: at(kernels, index), buffers: own, x, y, rowsPerGroup: rows_per_group };
      });
      this.entries.set(name, bound);
      for (const dispatch of program.deferred.includes(name) ? [] : bound) {
        bindingsOf(dispatch);
        needed.add(dispatch.kernel);
      }
    }
    return [...needed];
  }
}
