/** The worker's entry point: it hands each request to Python, and reports its own end. */

import { messageOf } from "../errors";
import { requestAdapter } from "../executor/device";
import { host, openEarly } from "./host";
import type { Reply, Request } from "./protocol";
import { bootPython } from "./python";

type Receive = (call: number, method: string, json: string, data: Request["data"]) => void;

function post(call: number, kind: Reply["kind"], json: string, data?: Reply["data"]): void {
  postMessage({ call, kind, json, data } satisfies Reply, { transfer: data ? [data.buffer] : [] });
}

function die(cause: unknown): void {
  post(0, "fatal", JSON.stringify(messageOf(cause)));
}

addEventListener("unhandledrejection", ({ reason }) => die(reason));

// No event tells a page that its worker was killed, but the browser does release the worker's locks.
const watched = new Promise<void>((resolve) => {
  if (!navigator.locks) return resolve();
  navigator.locks.request(self.name, () => new Promise(() => resolve(post(0, "alive", "null"))));
});

// The GPU driver starts in another process while Pyodide boots. Any error comes again when the device is opened.
requestAdapter().catch(() => {});

const receiver: Promise<Receive> = bootPython().then((python) => python.pyimport("webgguf.worker").serve(post, host));

addEventListener("message", async ({ data: { call, method, json, data } }: MessageEvent<Request>) => {
  await watched; // from here on, the page hears of the worker's end
  if (method === "load" || method === "rehearse") {
    const { url, cache = true } = JSON.parse(json);
    if (url) openEarly(url, cache, method === "rehearse");
  }
  (await receiver)(call, method, json, data);
});
