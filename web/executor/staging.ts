const SMALL_BYTES = 4096; // holds any read of token ids
const SMALL_BUFFERS = 16; // more than generation keeps in flight

/** Mappable buffers for reads. They are reused, so that generating allocates nothing on the device. */
export class StagingPool {
  private readonly free = new Map<number, GPUBuffer[]>();

  constructor(private readonly device: GPUDevice) {
    for (let i = 0; i < SMALL_BUFFERS; i++) this.give(this.allocate(SMALL_BYTES));
  }

  take(bytes: number): GPUBuffer {
    const size = Math.max(SMALL_BYTES, 2 ** Math.ceil(Math.log2(bytes)));
    return this.free.get(size)?.pop() ?? this.allocate(size);
  }

  give(buffer: GPUBuffer): void {
    const sameSize = this.free.get(buffer.size);
    if (sameSize) sameSize.push(buffer);
    else this.free.set(buffer.size, [buffer]);
  }

  private allocate(size: number): GPUBuffer {
    return this.device.createBuffer({
      label: "staging",
      size,
      usage: GPUBufferUsage.MAP_READ | GPUBufferUsage.COPY_DST,
    });
  }
}
