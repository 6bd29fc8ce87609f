import { WebggufError } from "../errors";
import type { Reply, Request } from "../worker/protocol";
import { spawnWorker } from "./spawn";

/** Calls into one worker. Once it is closed or dead, every call rejects with the reason. */
export class Connection {
  private readonly inboxes = new Map<number, ReadableStreamDefaultController<Reply>>();
  private readonly worker = spawnWorker(
    (reply) => this.inboxes.get(reply.call)?.enqueue(reply),
    (cause) => this.close(new WebggufError("DeviceError", cause)),
  );
  private calls = 0;
  private ended?: { reason: unknown };

  /** Yields the values of a call's replies. Leaving early, or aborting, cancels the call in the worker. */
  async *call<T>(
    method: string,
    args: object,
    data?: Blob[],
    signal?: AbortSignal,
  ): AsyncGenerator<[Reply["kind"], T]> {
    signal?.throwIfAborted();
    if (this.ended) throw this.ended.reason;
    const call = ++this.calls;
    const replies = new ReadableStream<Reply>({ start: (inbox) => void this.inboxes.set(call, inbox) }).getReader();
    const cancel = () => this.send({ call, method: "cancel", json: "{}" });
    signal?.addEventListener("abort", cancel);
    try {
      this.send({ call, method, json: JSON.stringify(args), data });
      for (;;) {
        const { value: reply } = await replies.read();
        signal?.throwIfAborted();
        if (!reply || reply.kind === "done") return;
        const value = reply.data ?? JSON.parse(reply.json);
        if (reply.kind === "error") throw new WebggufError(value.name, value.message);
        yield [reply.kind, value];
      }
    } finally {
      signal?.removeEventListener("abort", cancel);
      this.inboxes.delete(call);
      cancel();
    }
  }

  close(reason: unknown): void {
    this.ended ??= { reason };
    this.worker.terminate();
    for (const inbox of this.inboxes.values()) inbox.error(reason);
    this.inboxes.clear();
  }

  private send(request: Request): void {
    this.worker.postMessage(request);
  }
}
