/** The public classes of webgguf/errors.py. */
export type ErrorName = "Error" | "FormatError" | "UnsupportedError" | "DeviceError" | "ContextError";

/** Any of its classes. An error crosses a boundary as this and its message. */
export type ErrorKind = ErrorName | "OutOfMemoryError" | "DeviceLostError";

export class WebggufError extends Error {
  override readonly name: ErrorName;

  constructor(
    readonly kind: ErrorKind,
    message: string,
  ) {
    super(message);
    this.name = kind === "OutOfMemoryError" || kind === "DeviceLostError" ? "DeviceError" : kind;
  }
}

export function messageOf(cause: unknown): string {
  return cause instanceof Error ? cause.message : String(cause);
}
