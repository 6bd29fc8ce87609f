/** The messages to and from the worker. webgguf/worker.py has the methods. */

export interface Request {
  call: number;
  method: string;
  /** The method's keyword arguments. */
  json: string;
  data?: Blob[] | Uint8Array;
}

/**
 * A call gets any number of "progress", "warning", "prompt" and "item" replies, then one "done" or "error". Two kinds
 * belong to no call: "alive" says that the worker holds the Web Lock of its own name, and "fatal" that it can do no more.
 */
export interface Reply {
  call: number;
  kind: "progress" | "warning" | "prompt" | "item" | "done" | "error" | "alive" | "fatal";
  json: string;
  data?: Uint8Array<ArrayBuffer>;
}
