const EAGER_MS = 30; // after this a pause between nudges is a small part of the wait
const PAUSE_MS = 4;
const READS_A_STEP = 2; // tokens and log-probabilities; with more under way, steps are queued and the GPU is busy

/**
 * A browser looks for finished work when it is sent something, and otherwise only on a timer, which in Firefox is
 * 100 ms. When one step is all that is under way, the GPU idles until then. So this keeps messages going to it.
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
    const eagerUntil = performance.now() + EAGER_MS;
    while (this.waiting.has(mapped) && this.waiting.size <= READS_A_STEP) {
      if (this.waiting.size > 1 || performance.now() > eagerUntil) {
        await new Promise((resolve) => setTimeout(resolve, PAUSE_MS));
        if (!this.waiting.has(mapped)) return;
      }
      this.device.pushErrorScope("internal");
      this.device.queue.submit([]);
      await this.device.popErrorScope();
    }
  }
}
