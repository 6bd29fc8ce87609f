const NUDGE_MS = 30; // after this, the browser's own timer adds little

/**
 * A browser looks for finished work when it is sent something, and otherwise only on a timer. When one read is all
 * that is under way, the GPU idles until it does. So this keeps a message going back and forth.
 */
export class Nudger {
  private readonly waiting = new Set<Promise<unknown>>();

  constructor(private readonly device: GPUDevice) {}

  async until(mapped: Promise<unknown>): Promise<void> {
    this.waiting.add(mapped);
    this.nudge(mapped).catch(() => {}); // a fault reaches the caller through `mapped`
    try {
      await mapped;
    } finally {
      this.waiting.delete(mapped);
    }
  }

  private async nudge(mapped: Promise<unknown>): Promise<void> {
    const end = performance.now() + NUDGE_MS;
    while (this.waiting.size === 1 && this.waiting.has(mapped) && performance.now() < end) {
      this.device.pushErrorScope("internal");
      this.device.queue.submit([]);
      await this.device.popErrorScope();
    }
  }
}
