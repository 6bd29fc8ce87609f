import { messageOf, WebggufError } from "../errors";
import { refusal, retrying, TransientError, unlessStalled } from "./retry";
import { BlobSource, checkBounds, EndedEarly, type Source, StreamCursor } from "./source";

const PARTIAL_CONTENT = 206;
const RANGE_NOT_SATISFIABLE = 416;
const FIRST_BYTE = { headers: { Range: "bytes=0-0" } };
/** Larger than any file. */
export const UNKNOWN_SIZE = 2 ** 42;

/** Asks for the first byte, which tells the file's size and whether the server does range requests. */
export function openUrl(url: string): Promise<Source> {
  // Only the whole body can tell the size. The browser keeps a Blob outside the page's memory.
  return open(url, async (name, response) => new BlobSource(await downloading(name, () => blobOf(response)), name));
}

/** For reading only the start of a file. Where the server does not tell the size, it is `UNKNOWN_SIZE`. */
export function openStart(url: string): Promise<Source> {
  return open(url, async (name, response) => new SequentialSource(url, name, UNKNOWN_SIZE, response));
}

function open(url: string, unsized: (name: string, response: Response) => Promise<Source>): Promise<Source> {
  const name = nameOf(url);
  return retrying(async () => {
    const response = await request(url, FIRST_BYTE);
    if (response.status === RANGE_NOT_SATISFIABLE) return new BlobSource(new Blob(), name);
    if (response.status === PARTIAL_CONTENT) return new RangeSource(url, name, await sizeOf(url, response), response);
    const size = Number(response.headers.get("Content-Length"));
    const sized = size > 0 && !response.headers.has("Content-Encoding");
    return sized ? new SequentialSource(url, name, size, response) : unsized(name, response);
  });
}

/** The file's validator, a space, and its size. Either may be empty, where the server does not tell it. */
export async function stampOf(url: string, signal?: AbortSignal): Promise<string> {
  const response = await request(url, { ...FIRST_BYTE, signal });
  const { status, headers, body } = response;
  body?.cancel().catch(() => {});
  const size = status === PARTIAL_CONTENT ? headers.get("Content-Range")?.split("/")[1] : headers.get("Content-Length");
  return `${validatorOf(response)} ${size ?? ""}`;
}

class RangeSource implements Source {
  constructor(
    private readonly url: string,
    readonly name: string,
    readonly size: number,
    private readonly first: Response,
  ) {}

  async readInto(offset: number, into: Uint8Array): Promise<void> {
    checkBounds(this, offset + into.length);
    if (into.length > 0) await retrying(() => downloading(this.name, () => this.readRange(offset, into)));
  }

  async identity(): Promise<string | undefined> {
    return identityOf(this.url, this.size, this.first);
  }

  private async readRange(offset: number, into: Uint8Array): Promise<void> {
    const range = `${offset}-${offset + into.length - 1}`;
    const response = await request(this.url, { headers: { Range: `bytes=${range}` } });
    const cursor = cursorOf(response, offset);
    try {
      checkUnchanged(this.first, response);
      const sent = response.headers.get("Content-Range");
      if (response.status !== PARTIAL_CONTENT || (sent && sent !== `bytes ${range}/${this.size}`)) {
        const cause = `the server sent ${sent ?? "other bytes"} when asked for bytes ${range}/${this.size}`;
        throw new WebggufError("Error", cause);
      }
      await cursor.readInto(offset, into);
      await cursor.finish();
    } finally {
      cursor.close();
    }
  }
}

/** For a server that ignores Range: one download serves reads in file order, and a step back starts another. */
class SequentialSource implements Source {
  private cursor?: StreamCursor;
  private lastRead = Promise.resolve();

  constructor(
    private readonly url: string,
    readonly name: string,
    readonly size: number,
    private readonly first: Response,
  ) {
    this.cursor = cursorOf(first, 0);
  }

  async readInto(offset: number, into: Uint8Array): Promise<void> {
    checkBounds(this, offset + into.length);
    this.lastRead = this.lastRead.then(() => retrying(() => downloading(this.name, () => this.advance(offset, into))));
    await this.lastRead;
  }

  close(): void {
    this.cursor?.close();
    this.cursor = undefined;
  }

  async identity(): Promise<string | undefined> {
    return identityOf(this.url, this.size, this.first);
  }

  private async advance(offset: number, into: Uint8Array): Promise<void> {
    try {
      if (!this.cursor || offset < this.cursor.position) {
        this.close();
        const response = await request(this.url);
        this.cursor = cursorOf(response, 0);
        checkUnchanged(this.first, response);
      }
      await this.cursor.readInto(offset, into);
    } catch (error) {
      // A header's reader reads ahead, and cannot know where such a file ends.
      if (error instanceof EndedEarly && this.size === UNKNOWN_SIZE) return;
      this.close();
      throw error;
    }
  }
}

export function nameOf(url: string): string {
  // URLSearchParams decodes percent signs and, unlike decodeURIComponent, accepts stray ones.
  const last = new URL(url).pathname.split("/").pop() ?? "";
  return new URLSearchParams(`name=${last.replace(/[+&]/g, encodeURIComponent)}`).get("name") || url;
}

async function request(url: string, options: RequestInit = {}): Promise<Response> {
  const giveUp = new AbortController();
  // The HTTP cache would make requests for one URL wait for each other, and could keep half a file.
  const asked = fetch(url, { ...options, signal: options.signal ?? giveUp.signal, cache: "no-store" }).catch(
    (cause) => {
      throw new Error(`no connection, or CORS forbids it (${messageOf(cause)})`);
    },
  );
  const response = await unlessStalled(asked).catch((cause) => {
    giveUp.abort();
    throw new TransientError(`cannot fetch ${url}: ${messageOf(cause)}`);
  });
  const { ok, status, statusText } = response;
  if (ok || status === RANGE_NOT_SATISFIABLE) return response;
  throw refusal(response, `cannot fetch ${url}: HTTP ${status} ${statusText}`.trim());
}

async function sizeOf(url: string, partial: Response): Promise<number> {
  // Another origin's Content-Range is hidden unless its server exposes it. Content-Length is always visible.
  const total =
    partial.headers.get("Content-Range")?.match(/\/(\d+)$/)?.[1] ??
    (await request(url, { method: "HEAD" })).headers.get("Content-Length");
  if (!total) throw new WebggufError("Error", `cannot fetch ${url}: the server does not tell its size`);
  return Number(total);
}

function validatorOf({ headers }: Response): string {
  return headers.get("ETag") ?? headers.get("Last-Modified") ?? "";
}

function identityOf(url: string, size: number, first: Response): string | undefined {
  return validatorOf(first) ? `${url} ${validatorOf(first)} ${size}` : undefined;
}

function checkUnchanged(first: Response, later: Response): void {
  if (validatorOf(first) !== validatorOf(later)) throw new WebggufError("Error", "the file changed on the server");
}

function cursorOf(response: Response, position: number): StreamCursor {
  return new StreamCursor(response.body ?? new Blob().stream(), position, true, unlessStalled);
}

async function blobOf(response: Response): Promise<Blob> {
  const reader = (response.body ?? new Blob().stream()).getReader();
  let stall: unknown; // `blob` would report it as any failed fetch
  const watched = new ReadableStream({
    async pull(into) {
      const { done, value } = await unlessStalled(reader.read()).catch((error) => {
        stall = error;
        reader.cancel().catch(() => {});
        throw error;
      });
      if (done) into.close();
      else into.enqueue(value);
    },
  });
  return new Response(watched).blob().catch((error) => Promise.reject(stall ?? error));
}

/** What breaks a body off is transient. Our own errors say for themselves whether they are. */
async function downloading<T>(name: string, transfer: () => Promise<T>): Promise<T> {
  try {
    return await transfer();
  } catch (cause) {
    const message = `the download of ${name} stopped part-way: ${messageOf(cause)}`;
    if (cause instanceof TransientError) throw new TransientError(message, cause.retryAfterMs);
    throw cause instanceof WebggufError ? new WebggufError("Error", message) : new TransientError(message);
  }
}
