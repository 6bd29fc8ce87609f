import { messageOf, WebggufError } from "../errors";
import { digestOf } from "./digest";

const reading = new Set<StreamCursor>(); // a stream that nothing refers to could be collected with a read pending
const SPARE_BYTES = 256 << 10;
const spares: ArrayBuffer[] = []; // for byte streams to read into: one for each read that has been under way at once

/** Where a model's bytes come from. */
export interface Source {
  readonly name: string;
  readonly size: number;
  /** Fills all of `into`, or rejects. The caller owns the memory, so streaming leaves no large garbage behind. */
  readInto(offset: number, into: Uint8Array): Promise<void>;
  /** Ends a download that is under way. */
  close?(): void;
  /** Text that no source with other bytes has, if there is any. */
  identity?(): Promise<string | undefined>;
}

export class BlobSource implements Source {
  readonly size: number;

  constructor(
    private readonly blob: Blob,
    readonly name = blob instanceof File ? blob.name : "the model",
  ) {
    this.size = blob.size;
  }

  async readInto(offset: number, into: Uint8Array): Promise<void> {
    checkBounds(this, offset + into.length);
    try {
      const stream = this.blob.slice(offset, offset + into.length).stream();
      await new StreamCursor(stream, offset, false).readInto(offset, into); // Chromium has hung on a Blob's BYOB reader
    } catch (cause) {
      throw new WebggufError("Error", `cannot read ${this.name}: ${messageOf(cause)}`);
    }
  }

  identity(): Promise<string> {
    return digestOf(this.blob);
  }
}

export function checkBounds({ name, size }: Source, end: number): void {
  if (end > size) {
    throw new WebggufError("FormatError", `${name} is cut short: it ends before byte ${end.toLocaleString("en")}`);
  }
}

export class EndedEarly extends Error {}

/** Reads forwards through a stream whose first byte is at `position` in the file. */
export class StreamCursor {
  private readonly reader: ReadableStreamDefaultReader<Uint8Array> | ReadableStreamBYOBReader;
  private chunk: Uint8Array = new Uint8Array();

  constructor(
    stream: ReadableStream<Uint8Array>,
    public position: number,
    reuseBuffers = true, // or each chunk is garbage, and 64 MiB of that piles up
    private readonly watch = <T>(read: Promise<T>) => read,
  ) {
    try {
      this.reader = reuseBuffers ? stream.getReader({ mode: "byob" }) : stream.getReader();
    } catch {
      this.reader = stream.getReader(); // Safari has no byte streams
    }
  }

  async readInto(offset: number, into: Uint8Array): Promise<void> {
    const end = offset + into.length;
    reading.add(this);
    try {
      while (this.position < end) {
        const skipping = this.position < offset;
        const more = await this.take((skipping ? offset : end) - this.position, (part) => {
          if (!skipping) into.set(part, this.position - offset);
          this.position += part.length;
        });
        if (!more) throw new EndedEarly("the data ended early");
      }
    } finally {
      reading.delete(this);
    }
  }

  /** Reads on to the end, which leaves an HTTP connection fit for the next request. */
  async finish(): Promise<void> {
    if (await this.take(1, () => {})) throw new Error("there was more data than asked for");
  }

  close(): void {
    this.reader.cancel().catch(() => {}); // a stream that has failed is closed already
  }

  /** Lends `use` the next bytes, `most` at most. Resolves to false at the end of the stream. */
  private async take(most: number, use: (part: Uint8Array) => void): Promise<boolean> {
    if (!(this.reader instanceof ReadableStreamDefaultReader)) {
      const spare = spares.pop() ?? new ArrayBuffer(SPARE_BYTES);
      const { done, value } = await this.watch(this.reader.read(new Uint8Array(spare, 0, Math.min(most, SPARE_BYTES))));
      if (value) {
        use(value);
        spares.push(value.buffer); // the read took the buffer, and this is the same memory back
      }
      return !done;
    }
    if (this.chunk.length === 0) {
      const { done, value } = await this.watch(this.reader.read());
      if (done) return false;
      this.chunk = value;
    }
    use(this.chunk.subarray(0, most));
    this.chunk = this.chunk.subarray(most);
    return true;
  }
}
