import { messageOf, WebggufError } from "../errors";
import { BlobSource, checkBounds, type Source, StreamCursor } from "./source";

const PARTIAL_CONTENT = 206;
const RANGE_NOT_SATISFIABLE = 416;

/** Asks for the first byte, which tells the file's size and whether the server does range requests. */
export async function openUrl(url: string): Promise<Source> {
  const name = nameOf(url);
  const response = await request(url, { headers: { Range: "bytes=0-0" } });
  if (response.status === RANGE_NOT_SATISFIABLE) return new BlobSource(new Blob(), name);
  if (response.status === PARTIAL_CONTENT) return new RangeSource(url, name, await sizeOf(url, response), response);

  const size = Number(response.headers.get("Content-Length"));
  if (size > 0 && !response.headers.has("Content-Encoding")) return new SequentialSource(url, name, size, response);
  // Only the whole body can tell the size now. The browser keeps a Blob outside the page's memory.
  return new BlobSource(await downloading(name, () => response.blob()), name);
}

/** The file's validator, a space, and its size. Either may be empty, where the server does not tell it. */
export async function stampOf(url: string, signal?: AbortSignal): Promise<string> {
  const { status, headers, body } = await request(url, { headers: { Range: "bytes=0-0" }, signal });
  body?.cancel().catch(() => {});
  const size = status === PARTIAL_CONTENT ? headers.get("Content-Range")?.split("/")[1] : headers.get("Content-Length");
  return `${headers.get("ETag") ?? headers.get("Last-Modified") ?? ""} ${size ?? ""}`;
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
    if (into.length === 0) return;
    const range = `${offset}-${offset + into.length - 1}`;
    await downloading(this.name, async () => {
      const response = await request(this.url, { headers: { Range: `bytes=${range}` } });
      const cursor = cursorOf(response, offset);
      try {
        checkUnchanged(this.first, response);
        const sent = response.headers.get("Content-Range");
        if (response.status !== PARTIAL_CONTENT || (sent && sent !== `bytes ${range}/${this.size}`)) {
          throw new Error(`the server sent ${sent ?? "other bytes"} when asked for bytes ${range}/${this.size}`);
        }
        await cursor.readInto(offset, into);
        await cursor.finish();
      } finally {
        cursor.close();
      }
    });
  }
}

/** For a server that ignores Range: one download serves reads in file order, and a step back starts another. */
class SequentialSource implements Source {
  private cursor: StreamCursor;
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
    this.lastRead = this.lastRead.then(() => downloading(this.name, () => this.advance(offset, into)));
    await this.lastRead;
  }

  close(): void {
    this.cursor.close();
  }

  private async advance(offset: number, into: Uint8Array): Promise<void> {
    if (offset < this.cursor.position) {
      this.cursor.close();
      const response = await request(this.url);
      checkUnchanged(this.first, response);
      this.cursor = cursorOf(response, 0);
    }
    await this.cursor.readInto(offset, into);
  }
}

export function nameOf(url: string): string {
  // URLSearchParams decodes percent signs and, unlike decodeURIComponent, accepts stray ones.
  const last = new URL(url).pathname.split("/").pop() ?? "";
  return new URLSearchParams(`name=${last.replace(/[+&]/g, encodeURIComponent)}`).get("name") || url;
}

async function request(url: string, options: RequestInit = {}): Promise<Response> {
  // The HTTP cache would make requests for one URL wait for each other, and could keep half a file.
  const response = await fetch(url, { ...options, cache: "no-store" }).catch((cause) => {
    throw new WebggufError("Error", `cannot fetch ${url}: no connection, or CORS forbids it (${messageOf(cause)})`);
  });
  if (!response.ok && response.status !== RANGE_NOT_SATISFIABLE) {
    throw new WebggufError("Error", `cannot fetch ${url}: HTTP ${response.status} ${response.statusText}`.trim());
  }
  return response;
}

async function sizeOf(url: string, partial: Response): Promise<number> {
  // Another origin's Content-Range is hidden unless its server exposes it. Content-Length is always visible.
  const total =
    partial.headers.get("Content-Range")?.match(/\/(\d+)$/)?.[1] ??
    (await request(url, { method: "HEAD" })).headers.get("Content-Length");
  if (!total) throw new WebggufError("Error", `cannot fetch ${url}: the server does not tell its size`);
  return Number(total);
}

function checkUnchanged(first: Response, later: Response): void {
  if (first.headers.get("ETag") !== later.headers.get("ETag")) throw new Error("the file changed on the server");
}

function cursorOf(response: Response, position: number): StreamCursor {
  return new StreamCursor(response.body ?? new Blob().stream(), position);
}

async function downloading<T>(name: string, transfer: () => Promise<T>): Promise<T> {
  try {
    return await transfer();
  } catch (cause) {
    throw new WebggufError("Error", `the download of ${name} stopped part-way: ${messageOf(cause)}`);
  }
}
