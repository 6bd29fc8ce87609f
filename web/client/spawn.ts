import type { Reply } from "../worker/protocol";

/** Starts the worker. However it comes to an end, `onDeath` hears why. */
export function spawnWorker(onReply: (reply: Reply) => void, onDeath: (cause: string) => void): Worker {
  const name = `webgguf-${crypto.getRandomValues(new Uint32Array(2)).join("-")}`;
  const worker = new Worker(new URL("./worker.js", import.meta.url), { type: "module", name });
  const die = (cause: string) => onDeath(`the worker died: ${cause}`);

  worker.onerror = (event) => {
    event.preventDefault(); // or the page would get it a second time, as an uncaught error
    die(event.message || "its script did not load");
  };
  worker.onmessage = ({ data: reply }: MessageEvent<Reply>) => {
    if (reply.kind === "fatal") die(JSON.parse(reply.json));
    else if (reply.kind === "alive")
      navigator.locks.request(name, () => die("it was ended, perhaps for lack of memory"));
    else onReply(reply);
  };
  return worker;
}
