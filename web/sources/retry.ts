import { WebggufError } from "../errors";

/** A server that sends nothing for this long is asked again. */
const STALL_MS = 30_000;
const PAUSES_MS = [250, 1000, 3000];
const LONGEST_PAUSE_MS = 60_000;
const BUSY = [408, 429];

/** A failure that may pass: a reset, a stall, or a server that is busy. */
export class TransientError extends WebggufError {
  constructor(
    message: string,
    readonly retryAfterMs = 0,
  ) {
    super("Error", message);
  }
}

/** The error for a response that is not OK. */
export function refusal({ status, headers }: Response, message: string): WebggufError {
  if (status < 500 && !BUSY.includes(status)) return new WebggufError("Error", message);
  return new TransientError(message, 1000 * (Number(headers.get("Retry-After")) || 0));
}

export async function retrying<T>(attempt: () => Promise<T>): Promise<T> {
  for (const pause of PAUSES_MS) {
    try {
      return await attempt();
    } catch (error) {
      if (!(error instanceof TransientError) || error.retryAfterMs > LONGEST_PAUSE_MS) throw error;
      await new Promise((resolve) => setTimeout(resolve, Math.max(pause, error.retryAfterMs)));
    }
  }
  return attempt();
}

/** Rejects if a step of a transfer takes `STALL_MS`. The caller then ends the transfer. */
export function unlessStalled<T>(step: Promise<T>): Promise<T> {
  return new Promise((resolve, reject) => {
    const timer = setTimeout(() => reject(new Error(`the server sent nothing for ${STALL_MS / 1000} s`)), STALL_MS);
    step.then(resolve, reject).finally(() => clearTimeout(timer));
  });
}

/** Rejects as soon as `signal` is aborted, however long the step goes on. */
export function unlessAborted<T>(step: Promise<T>, signal: AbortSignal): Promise<T> {
  return new Promise((resolve, reject) => {
    signal.throwIfAborted();
    const abort = () => reject(signal.reason);
    signal.addEventListener("abort", abort);
    step.then(resolve, reject).finally(() => signal.removeEventListener("abort", abort));
  });
}
