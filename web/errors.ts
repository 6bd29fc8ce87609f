/** The classes of webgguf/errors.py. An error crosses a boundary as its name and message. */
export type ErrorName = "Error" | "FormatError" | "UnsupportedError" | "DeviceError" | "ContextError";

export class WebggufError extends Error {
  constructor(
    override readonly name: ErrorName,
    message: string,
  ) {
    super(message);
  }
}

export function messageOf(cause: unknown): string {
  return cause instanceof Error ? cause.message : String(cause);
}
