/** Relays between webgguf/browser/channel.py and the worker. A frame is a line of JSON, then any bytes. */

import { spawnWorker } from "../client/spawn";
import type { Request } from "../worker/protocol";

const NEWLINE = 10;

const socket = new WebSocket(`ws://${location.host}/control?token=${location.hash.slice(1)}`);
socket.binaryType = "arraybuffer";
const opened = new Promise((resolve) => socket.addEventListener("open", resolve));

async function send(head: object, data = new Uint8Array()): Promise<void> {
  const line = new TextEncoder().encode(`${JSON.stringify(head)}\n`);
  const frame = new Uint8Array(line.length + data.length);
  frame.set(line);
  frame.set(data, line.length);
  await opened;
  socket.send(frame);
}

const worker = spawnWorker(
  ({ data, ...head }) => send(head, data),
  (cause) => send({ call: 0, kind: "fatal", json: JSON.stringify(cause) }),
);

socket.addEventListener("message", ({ data: frame }: MessageEvent<ArrayBuffer>) => {
  const bytes = new Uint8Array(frame);
  const end = bytes.indexOf(NEWLINE);
  const head: Request = JSON.parse(new TextDecoder().decode(bytes.subarray(0, end)));
  worker.postMessage({ ...head, data: bytes.subarray(end + 1) }, [frame]);
});
