import { type ErrorKind, messageOf, WebggufError } from "../errors";

// Innermost first. Running out of memory causes validation errors too, so it must be the one that is reported.
const SCOPES: [GPUErrorFilter, ErrorKind, string][] = [
  ["out-of-memory", "OutOfMemoryError", "the GPU is out of memory"],
  ["internal", "DeviceError", "the GPU driver failed"],
  ["validation", "DeviceError", "WebGPU rejected a command"],
];

/**
 * WebGPU skips a bad command and carries on, so a later read would return stale numbers. Error scopes therefore stay
 * open at all times, and no result is handed out until they have been checked.
 */
export class Faults {
  private loss?: WebggufError;
  private fault?: WebggufError;
  private checked: Promise<unknown> = Promise.resolve();

  constructor(private readonly device: GPUDevice) {
    device.lost.then(({ reason, message }) => {
      this.loss = new WebggufError("DeviceLostError", `the GPU device was lost: ${message || reason}`);
    });
    this.openScopes();
  }

  /** Fails every later check. */
  record(cause: unknown): void {
    this.fault ??= cause instanceof WebggufError ? cause : new WebggufError("DeviceError", messageOf(cause));
  }

  /** Waits for `work`, and rejects with the root cause if it or any command issued before it has failed. */
  async check(work?: Promise<unknown>): Promise<void> {
    const [, outcome] = await Promise.allSettled([this.drainScopes(), work]);
    if (outcome.status === "rejected") {
      // A lost device aborts its pending work, and may do so before it says that it is lost.
      if (outcome.reason?.name === "AbortError") await Promise.race([this.device.lost, pause(LOSS_NOTICE_MS)]);
      this.record(outcome.reason);
    }
    const error = this.loss ?? this.fault;
    if (error) throw error;
  }

  /** Forgets the faults of an earlier Program. A lost device stays lost. */
  async clear(): Promise<void> {
    await this.drainScopes();
    this.fault = undefined;
  }

  private drainScopes(): Promise<unknown> {
    const popped = SCOPES.map(async ([, kind, summary]) => {
      const error = await this.device.popErrorScope().catch((cause: Error) => cause);
      return error && new WebggufError(kind, `${summary}: ${error.message}`);
    });
    this.openScopes();
    this.checked = Promise.all([this.checked, ...popped]).then(([, ...errors]) => {
      for (const error of errors) if (error) this.record(error);
    });
    return this.checked;
  }

  private openScopes(): void {
    for (const [filter] of SCOPES.toReversed()) this.device.pushErrorScope(filter);
  }
}

const LOSS_NOTICE_MS = 1000;

function pause(milliseconds: number): Promise<void> {
  return new Promise((resolve) => setTimeout(resolve, milliseconds));
}
