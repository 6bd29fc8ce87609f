import type { Finished, Job, Settings, SuiteEvent } from "./protocol";

const HANG_MS = 300_000; // the longest that one case, or one model, may take

/** Starts a worker on a job, and hands over its messages until `onMessage` says that one was the last. */
function inWorker(job: Job, onMessage: (message: SuiteEvent) => boolean, signal?: AbortSignal): Promise<void> {
  const worker = new Worker(new URL("./conformance-worker.js", import.meta.url), { type: "module" });
  return new Promise((resolve) => {
    let watchdog: ReturnType<typeof setTimeout> | undefined;
    const receive = (message?: SuiteEvent) => {
      clearTimeout(watchdog);
      if (message && onMessage(message)) {
        signal?.removeEventListener("abort", cancel);
        worker.onmessage = null;
        worker.terminate();
        resolve();
      } else {
        watchdog = setTimeout(receive, HANG_MS, { status: "hung", problem: `no progress for ${HANG_MS / 1000} s` });
      }
    };
    const cancel = () => receive({ status: "interrupted", problem: "cancelled" });
    signal?.addEventListener("abort", cancel);
    worker.onmessage = ({ data }) => receive(JSON.parse(data));
    worker.onerror = ({ message }) => receive({ status: "error", problem: message || "the worker did not start" });
    worker.postMessage(job);
    if (signal?.aborted) cancel();
    else receive();
  });
}

export async function runSuite(
  settings: Settings,
  model: string | File | undefined,
  onEvent: (event: SuiteEvent) => void,
  signal?: AbortSignal,
): Promise<void> {
  onEvent({ browser: browserName(), user_agent: navigator.userAgent });
  if (model instanceof File) onEvent({ model: model.name });
  if (!(await navigator.gpu?.requestAdapter())) {
    onEvent({ name: "no adapter", status: "unavailable", problem: "this browser offers no WebGPU adapter" });
    return;
  }
  const onMessage = (event: SuiteEvent) => {
    onEvent(event);
    return "status" in event;
  };
  await inWorker({ settings, model }, onMessage, signal);
}

/** In a worker of its own, so that there is a report even when the suite's worker hung. */
export async function makeReport(flags: string[], events: SuiteEvent[]): Promise<Finished> {
  let reply: SuiteEvent = {};
  await inWorker({ flags, events }, (message) => {
    reply = message;
    return true;
  });
  if (reply.status) throw new Error(reply.problem);
  return reply as unknown as Finished;
}

function browserName(): string {
  const known = ["Firefox", "Edg", "Chrome", "Version"].map((name) => new RegExp(`(${name})/(\\d+)`));
  const [, name = "browser", version = ""] = known.map((name) => navigator.userAgent.match(name)).find(Boolean) ?? [];
  return `${{ Edg: "Edge", Version: "Safari" }[name] ?? name} ${version}`.trim();
}
